// Goodput, and the time that is not charged because hardware lost it.
#include <array>

#include "scheduler/leader/records/goodput_book.h"
#include "tests/scheduler/leader/test_cluster.h"

namespace gpurota::leader {
namespace {

using proto::HostOrder;

/// Useful, queueing, start-up, switching, faults, done again.
void expect_parts(const proto::Goodput& goodput, const std::array<double, 6>& expected) {
  const std::array parts{goodput.useful(),    goodput.queueing(), goodput.start_up(),
                         goodput.switching(), goodput.faults(),   goodput.done_again()};
  for (size_t part = 0; part < parts.size(); ++part) EXPECT_NEAR(parts[part], expected[part], 0.05) << part;
}

proto::ClusterGoodput goodput_since(TestCluster& cluster, double since = 0) {
  proto::Request request;
  request.mutable_goodput()->set_since(since);
  return cluster.ask(request).goodput();
}

void strike(TestCluster& cluster, FakeAgent& agent, uint64_t job, bool hardware,
            proto::JobState state = proto::STATE_PENDING) {
  agent.records.at(job).report.mutable_stints()->rbegin()->set_hardware_fault(hardware);
  agent.fault(job, cluster.now, state);
  cluster.settle();
}

void park_for(TestCluster& cluster, uint64_t job, double seconds) {
  cluster.ask(suspend_request(job, proto::STATE_PARKED));
  cluster.run_for(seconds);
  cluster.ask(resume_request(job));
}

void expect_charged(TestCluster& cluster, uint64_t job, double gpu_seconds) {
  cluster.ask(cancel_request(job));
  cluster.run_for(1);
  for (int restarts = 0; restarts < 2; ++restarts) {
    EXPECT_NEAR(cluster.history().at(job).charged_gpu_seconds(), gpu_seconds, 0.05);
    EXPECT_NEAR(cluster.share("default").used(), gpu_seconds, 0.05);
    cluster.restart();
  }
}

TEST(Goodput, ThePartsAddUpToAJobsLifeLessItsOwnersHold) {
  TestCluster cluster;
  cluster.equip();
  cluster.submit(job_of(50, 50));
  const uint64_t job = cluster.submit(job_of(100, 100));
  cluster.agents[0].first_kernel_after = 4;
  cluster.run_for(20);
  expect_parts(cluster.show(job).goodput(), {0, 20, 0, 0, 0, 0});
  cluster.run_for(60);
  cluster.agents[0].stop_cost = 3;
  park_for(cluster, job, 500);
  cluster.agents[0].stop_cost = 0;
  cluster.restart();
  cluster.run_for(100);
  expect_parts(cluster.history().at(job).job().goodput(), {96, 50, 4, 3, 0, 0});
  const proto::ClusterGoodput all = goodput_since(cluster);
  expect_parts(all.jobs(), {96 + 46, 50, 8, 3, 0, 0});
  EXPECT_NEAR(all.capacity_gpu_seconds(), 680, 0.05);
}

TEST(Goodput, AWindowBeginsAtAWholeHourAndCutsLongStints) {
  TestCluster cluster;
  const uint64_t job = cluster.submit(job_of(30000));
  cluster.run_for(20000);
  cluster.agents[0].report_all(cluster.now);
  cluster.settle();
  for (const bool ended : {false, true}) {
    if (ended) cluster.ask(cancel_request(job));
    const proto::ClusterGoodput recent = goodput_since(cluster, cluster.now.wall - 7200);
    const double length = recent.to() - recent.from();
    EXPECT_TRUE(length >= 7200 && length < 10800) << length;
    expect_parts(recent.jobs(), {length, 0, 0, 0, 0, 0});
    EXPECT_NEAR(recent.capacity_gpu_seconds(), length, 0.05);
  }
}

TEST(LostWork, HardwareGivesBackAllSinceTheImageOverSeveralStintsAndOnlyOnce) {
  TestCluster cluster;
  cluster.equip();
  const uint64_t job = cluster.submit(job_of(5000, 10));
  cluster.run_for(100);
  cluster.ask(checkpoint_request(job));
  cluster.run_for(20);
  park_for(cluster, job, 7);
  cluster.run_for(30);
  park_for(cluster, job, 7);
  cluster.restart();
  cluster.run_for(40);
  strike(cluster, cluster.agents[0], job, true, proto::STATE_STORED);
  EXPECT_NEAR(cluster.show(job).stints(2).lost_s(), 90, 0.01);
  cluster.restart();
  cluster.run_for(11);
  strike(cluster, cluster.agents[0], job, true, proto::STATE_STORED);
  const proto::Goodput goodput = cluster.show(job).goodput();
  EXPECT_NEAR(goodput.useful(), 100, 0.05);
  EXPECT_NEAR(goodput.done_again() + goodput.faults(), 101, 0.05);
  EXPECT_EQ(goodput.interruptions(), 2);
  EXPECT_NEAR(goodput_since(cluster).jobs().done_again(), goodput.done_again(), 0.05);
  cluster.ask(suspend_request(job, proto::STATE_STORED));
  expect_charged(cluster, job, 100);
}

TEST(LostWork, AJobsOwnFaultIsChargedEvenIfHardwareFailsLater) {
  TestCluster cluster;
  const uint64_t job = cluster.submit(job_of(5000, 10));
  cluster.run_for(100);
  strike(cluster, cluster.agents[0], job, false);
  expect_parts(cluster.show(job).goodput(), {0, 0, 0, 0, 0, 100});
  EXPECT_EQ(cluster.show(job).goodput().interruptions(), 0);
  cluster.run_for(51);
  strike(cluster, cluster.agents[0], job, true);
  expect_charged(cluster, job, 100);
}

TEST(LostWork, AParkedJobThatIsLostWithItsHostIsGivenBack) {
  TestCluster cluster(2, 1);
  const uint64_t job = cluster.submit(job_of(5000, 10));
  cluster.run_for(100);
  cluster.ask(suspend_request(job, proto::STATE_PARKED));
  cluster.power_off(cluster.agents[0]);
  cluster.order(HostOrder::FENCE, "host0");
  expect_parts(cluster.show(job).goodput(), {0, 0, 0, 0, 0, 100});
  expect_charged(cluster, job, 0);
}

TEST(LostWork, AJobThatHardwareEndsForGoodPaysNothing) {
  TestCluster cluster;
  const uint64_t job = cluster.submit(job_of(5000, 10));
  cluster.run_for(100);
  strike(cluster, cluster.agents[0], job, true, proto::STATE_FAILED);
  expect_charged(cluster, job, 0);
}

TEST(LostWork, AGangPaysNeitherForAQuarterOfAnHourNorForTheWaitUntilTheFence) {
  TestCluster cluster(2, 1);
  proto::JobSpec spec = job_of(50000, 10);
  spec.set_gpus(2);
  const uint64_t job = cluster.submit(spec);
  cluster.run_for(2000);
  cluster.agents[1].report_all(cluster.now);
  cluster.settle();
  cluster.power_off(cluster.agents[1]);
  cluster.run_for(300);
  cluster.order(HostOrder::FENCE, "host1");
  cluster.run_for(10);
  expect_parts(cluster.show(job).goodput(), {2 * 1100, 0, 0, 0, 2 * 310, 2 * 900});
  EXPECT_TRUE(cluster.show(job).stints(0).hardware_fault());
  expect_charged(cluster, job, 2 * 1100);
}

TEST(LostWork, AFaultOnAnyMemberOfAGangCounts) {
  TestCluster cluster(2, 1);
  proto::JobSpec spec = job_of(50000, 10);
  spec.set_gpus(2);
  const uint64_t job = cluster.submit(spec);
  cluster.run_for(1000);
  strike(cluster, cluster.agents[1], job, true);
  expect_charged(cluster, job, 2 * 100);
}

TEST(GoodputBook, TenYearsOfHoursSumExactly) {
  GoodputBook book;
  constexpr int kHours = 87600;
  for (int hour = 0; hour < kHours; ++hour)
    book.add({policy::Part::kUseful, Seconds(3600.0 * hour + 100), Seconds(3600.0 * hour + 200)}, 8);
  const policy::Time now(3600.0 * kHours);
  EXPECT_EQ(book.sum({}, now).jobs.total(), 800.0 * kHours);
  EXPECT_EQ(book.sum(book.start_for(now - Seconds(5000)), now).jobs.total(), 1600);
}

}  // namespace
}  // namespace gpurota::leader
