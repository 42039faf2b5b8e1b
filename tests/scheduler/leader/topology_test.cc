// Labels, spares and the ramp limit.
#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <vector>

#include "scheduler/leader/planning/ramp.h"
#include "scheduler/leader/planning/spares.h"
#include "tests/scheduler/leader/domains.h"
#include "tests/scheduler/leader/test_cluster.h"

namespace gpurota::leader {
namespace {

using proto::HostOrder;
using test::contains;
using Names = std::vector<std::string>;

proto::JobSpec sized(int gpus, double window = 0, const std::string& same = "") {
  proto::JobSpec spec = job_of(1e5, window);
  spec.set_gpus(gpus);
  spec.set_same(same);
  return spec;
}

void hold_back(TestCluster& cluster, int spares) {
  set_spare_counts(cluster.service->state(cluster.now), {.each = spares});
  cluster.flush();
  cluster.settle();
}

void limit_ramp(TestCluster& cluster, double limit) {
  set_ramp_limit(cluster.service->state(cluster.now), limit);
  cluster.flush();
  cluster.settle();
}

Names spares_of(TestCluster& cluster) {
  proto::Request request;
  request.mutable_list_hosts();
  const proto::HostList list = cluster.ask(request).hosts();
  Names names;
  for (const proto::HostView& host : list.hosts()) {
    if (host.spare()) names.push_back(host.info().name());
  }
  return names;
}

Names hosts_running(const TestCluster& cluster, uint64_t job = 0) {
  Names names;
  for (const FakeAgent& agent : cluster.agents) {
    for (const auto& [id, record] : agent.records) {
      if (!agent.dead && record.report.holds_gpus() && (job == 0 || id == job))
        names.push_back(agent.info.name());
    }
  }
  return names;
}

TEST(Same, IsRefusedIfNoValueCouldHoldTheJobAndExplainsAWait) {
  TestCluster cluster(4, 1);
  const auto refusal = [&](const proto::JobSpec& spec) {
    return refusal_of(cluster.ask(submit_request(spec)));
  };
  EXPECT_TRUE(contains(refusal(sized(2, 0, "domain")), "--label NAME=VALUE"));
  set_domains(cluster, "abab");
  EXPECT_TRUE(contains(refusal(sized(1, 0, "rack")), "named 'rack'; there are domain"));
  EXPECT_TRUE(contains(refusal(sized(3, 0, "domain")), "3 GPUs, but the largest domain, a, has 2"));
  EXPECT_EQ(hosts_running(cluster, cluster.submit(sized(2, 60, "domain"))), (Names{"host0", "host2"}));
  cluster.submit(sized(1, 60));
  EXPECT_TRUE(contains(cluster.why(cluster.submit(sized(2, 60, "domain"))).reason(), "one domain"));
}

TEST(Spares, ReplaceAFencedMemberAtOnceAheadOfTheQueueAndWithNoGrace) {
  TestCluster cluster(3, 1);
  hold_back(cluster, 1);
  const uint64_t gang = cluster.submit(sized(2, 600));
  const uint64_t queued = cluster.submit(sized(1, 600), 2);
  const uint64_t filler = cluster.submit(sized(1), 3);
  EXPECT_EQ(hosts_running(cluster, filler), Names{"host2"});
  EXPECT_TRUE(contains(cluster.why(queued).reason(), "host2 is a spare"));

  cluster.agents[0].busy = true;
  cluster.power_off(cluster.agents[1]);
  cluster.order(HostOrder::FENCE, "host1");
  EXPECT_EQ(cluster.agents[0].records.at(gang).order.spec().grace_s(), 0);
  cluster.agents[0].busy = false;
  cluster.settle();
  EXPECT_EQ(hosts_running(cluster, gang), (Names{"host0", "host2"}));
  EXPECT_EQ(cluster.agents[2].records.at(filler).order.spec().grace_s(), 0);
  EXPECT_GT(cluster.agents[2].records.at(gang).order.spec().grace_s(), 0);
  EXPECT_EQ(spares_of(cluster), Names{});

  cluster.power_on(cluster.agents[1]);
  cluster.order(HostOrder::UNCORDON, "host1");
  EXPECT_EQ(spares_of(cluster), Names{"host1"});
  EXPECT_EQ(cluster.state_of(queued), "pending");
}

TEST(Spares, ReplaceADrainedMemberAndCutAGracePeriodThatHasBegun) {
  TestCluster cluster(3, 1);
  hold_back(cluster, 1);
  const uint64_t gang = cluster.submit(sized(2, 60));
  const uint64_t filler = cluster.submit(sized(1), 3);
  cluster.agents[2].busy = true;
  cluster.send(cancel_request(filler), 3);
  cluster.order(HostOrder::DRAIN, "host0");
  cluster.run_for(59);
  EXPECT_EQ(hosts_running(cluster, gang), (Names{"host0", "host1"}));
  EXPECT_GT(cluster.agents[2].records.at(filler).order.spec().grace_s(), 0);
  cluster.run_for(2);
  const proto::Assignment order = cluster.agents[2].records.at(filler).order;
  EXPECT_EQ(std::tuple(order.goal(), order.spec().grace_s()), std::tuple(proto::GOAL_CANCEL, 0));
  cluster.agents[2].busy = false;
  cluster.settle();
  EXPECT_EQ(hosts_running(cluster, gang), (Names{"host1", "host2"}));
}

TEST(Spares, DoNotSpareALoopOfFaultsItsBackOff) {
  TestCluster cluster(3, 1);
  hold_back(cluster, 1);
  const uint64_t gang = cluster.submit(sized(2, 60));
  for (const size_t expected : {2, 0}) {
    cluster.agents[0].fault(gang, cluster.now);
    cluster.settle();
    EXPECT_EQ(hosts_running(cluster, gang).size(), expected);
  }
}

TEST(Spares, StayTheSameHostsAcrossARestartWhoeverConnectsFirst) {
  TestCluster cluster(3, 1);
  cluster.order(HostOrder::CORDON, "host2");
  hold_back(cluster, 1);
  cluster.order(HostOrder::UNCORDON, "host2");
  ASSERT_EQ(spares_of(cluster), Names{"host1"});
  for (const bool comes_back : {true, false}) {
    cluster.kill_leader();
    cluster.start_leader();
    hold_back(cluster, 1);
    cluster.connect(cluster.agents[0]);
    cluster.connect(cluster.agents[2]);
    cluster.run_for(5);
    EXPECT_EQ(spares_of(cluster), Names{"host1"});
    if (comes_back) cluster.connect(cluster.agents[1]);
    cluster.run_for(60);
    EXPECT_EQ(spares_of(cluster), Names{comes_back ? "host1" : "host2"});
  }
  hold_back(cluster, 0);
  EXPECT_EQ(spares_of(cluster), Names{});
}

TEST(Ramp, SpreadsStartsAndCancellationsButNotADrainThatCutsWindows) {
  TestCluster cluster(2, 10);
  limit_ramp(cluster, 2);
  for (int i = 0; i < 20; ++i) cluster.submit(sized(1, 600));
  EXPECT_EQ(hosts_running(cluster).size(), 1U);
  EXPECT_TRUE(contains(cluster.why(20).reason(), "ramp limit of 2 GPUs a second"));
  cluster.run_for(4.2);
  EXPECT_EQ(hosts_running(cluster).size(), 9U);
  cluster.run_for(6);
  ASSERT_EQ(hosts_running(cluster).size(), 20U);

  for (uint64_t job = 1; job <= 10; ++job) cluster.send(cancel_request(job));
  cluster.run_for(2.2);
  EXPECT_EQ(hosts_running(cluster).size(), 15U);
  EXPECT_TRUE(contains(cluster.why(10).reason(), "waits its turn under the ramp limit"));
  cluster.run_for(3);
  ASSERT_EQ(hosts_running(cluster), Names(10, "host1"));

  cluster.order(HostOrder::CORDON, "host0");
  proto::Request now = host_request(HostOrder::DRAIN, "host1");
  now.mutable_host_order()->set_cuts_windows(true);
  cluster.ask(now, 0);
  EXPECT_EQ(hosts_running(cluster), Names{});
}

TEST(Ramp, SpreadsADrainAndThePreemptionsForALargeJobWhichStartsWhole) {
  TestCluster cluster(2, 8);
  for (int i = 0; i < 16; ++i) cluster.submit(sized(1));
  limit_ramp(cluster, 1);
  cluster.order(HostOrder::DRAIN, "host1");
  cluster.run_for(3.2);
  EXPECT_EQ(hosts_running(cluster).size(), 12U);
  cluster.run_for(20);
  const uint64_t large = cluster.submit(sized(8, 60));
  cluster.run_for(3.2);
  EXPECT_EQ(hosts_running(cluster).size(), 4U);
  cluster.run_for(4);
  EXPECT_EQ(cluster.state_of(large), "running");
  EXPECT_TRUE(contains(cluster.show(8).stints(0).reason(), "preempted for job 17"));
}

}  // namespace
}  // namespace gpurota::leader
