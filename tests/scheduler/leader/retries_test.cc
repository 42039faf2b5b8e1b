// --retries.
#include <gtest/gtest.h>

#include "proto/names.h"
#include "tests/scheduler/leader/test_cluster.h"

namespace gpurota::leader {
namespace {

using test::contains;

proto::JobSpec retried(uint32_t retries, int gpus = 1) {
  proto::JobSpec spec = job_of(1e5);
  spec.set_retries(retries);
  spec.set_gpus(gpus);
  return spec;
}

TEST(Retries, AFailureIsRetriedAfterAGrowingDelayAndTheLastOneEndsTheJob) {
  for (const int gpus : {1, 2}) {
    TestCluster cluster(gpus, 1);
    const uint64_t job = cluster.submit(retried(2, gpus));
    for (const int delay : {1, 2}) {
      cluster.agents[0].fail(job, 3, cluster.now);
      cluster.settle();
      EXPECT_TRUE(contains(cluster.show(job).reason(),
                           fmt::format("code 3; it is tried again in {0}s (retry {0} of 2)", delay)));
      cluster.restart();
      cluster.run_for(delay - 0.1);
      EXPECT_EQ(cluster.state_of(job), "pending");
      cluster.run_for(0.2);
      ASSERT_EQ(cluster.state_of(job), "running");
    }
    cluster.agents[0].fail(job, 4, cluster.now);
    cluster.settle();
    const proto::JobView view = cluster.show(job);
    EXPECT_EQ(view.exit_code(), 4);
    EXPECT_EQ(view.retries_used(), 2);
    EXPECT_EQ(view.stints_size(), 3);
  }
}

TEST(Retries, FaultsCountAndTheirLimitReplacesTheHoldAtTheEighth) {
  TestCluster cluster;
  const uint64_t job = cluster.submit(retried(10));
  for (int fault = 0; fault < 11; ++fault) {
    ASSERT_EQ(cluster.state_of(job), "running") << fault;
    cluster.agents[0].fault(job, cluster.now);
    cluster.run_for(300);
  }
  const proto::JobView view = cluster.show(job);
  EXPECT_EQ(view.exit_code(), proto::kExitOwnFailure);
  EXPECT_TRUE(contains(view.reason(), "no retry left (10 used)"));
}

TEST(Retries, PreemptionsAndDrainsDoNotCount) {
  TestCluster cluster;
  const uint64_t job = cluster.submit(retried(0));
  cluster.submit(job_of(10, 10), 2);
  cluster.run_for(20);
  cluster.order(proto::HostOrder::DRAIN, "host0");
  cluster.order(proto::HostOrder::UNCORDON, "host0");
  cluster.run_for(20);
  const proto::JobView view = cluster.show(job);
  EXPECT_EQ(view.state(), proto::STATE_RUNNING);
  EXPECT_EQ(view.stints_size(), 3);
  EXPECT_EQ(view.retries_used(), 0);
}

TEST(Retries, AJobWithAnImageIsHeldInsteadOfBeingLost) {
  TestCluster cluster(2, 1);
  cluster.equip();
  const uint64_t job = cluster.submit(retried(0));
  cluster.ask(checkpoint_request(job));
  cluster.power_off(cluster.agents[0]);
  cluster.order(proto::HostOrder::FENCE, "host0");
  cluster.run_for(60);
  EXPECT_EQ(cluster.state_of(job), "stored");
  EXPECT_TRUE(contains(cluster.show(job).reason(), "no retry left"));
  cluster.ask(resume_request(job));
  EXPECT_EQ(cluster.state_of(job), "running");
}

}  // namespace
}  // namespace gpurota::leader
