// Checkpoints, and jobs that go on from their images on other hosts.
#include <gtest/gtest.h>

#include "scheduler/leader/state.h"
#include "tests/scheduler/leader/test_cluster.h"

namespace gpurota::leader {
namespace {

using proto::HostOrder;
using test::contains;

/// Stores a job that has run on host0 for 10 s, and fills host0 with one that is protected for long.
uint64_t store_and_crowd_out(TestCluster& cluster) {
  const uint64_t job = cluster.submit(job_of(100));
  cluster.run_for(10);
  EXPECT_EQ(cluster.ask(suspend_request(job, proto::STATE_STORED)).job().host(), "host0");
  cluster.submit(on_host(job_of(1000, 1000), "host0"));
  return job;
}

TEST(Checkpoint, OnlyTheOwnerOrAnOperatorGetsOneAndTheStintGoesOn) {
  TestCluster cluster;
  cluster.equip();
  const uint64_t job = cluster.submit(job_of(100));
  const uint64_t waiting = cluster.submit(job_of(100));
  EXPECT_TRUE(contains(refusal_of(cluster.ask(checkpoint_request(job), 2)), "only its owner or an operator"));
  EXPECT_TRUE(contains(refusal_of(cluster.ask(checkpoint_request(waiting))), "nothing to save"));
  const proto::JobView saved = cluster.ask(checkpoint_request(job)).job();
  EXPECT_EQ(std::tuple(saved.state(), saved.stints_size(), saved.images_size()),
            std::tuple(proto::STATE_RUNNING, 1, 1));

  cluster.kill_leader();
  cluster.agents[0].dead = true;
  cluster.start_leader();
  cluster.add_host(0);
  proto::Request list;
  list.mutable_list_images();
  const proto::ImageList images = cluster.ask(list).images();
  ASSERT_EQ(images.images_size(), 1);
  EXPECT_EQ(images.images(0).image().digest(), saved.images(0).digest());
  EXPECT_EQ(std::tuple(images.live_jobs_size(), images.last_job()), std::tuple(2, waiting));
}

TEST(Checkpoint, NeitherDisplacesNorDelaysAYield) {
  for (const bool checkpoint_is_first : {true, false}) {
    TestCluster cluster;
    cluster.equip();
    FakeAgent& agent = cluster.agents[0];
    const uint64_t job = cluster.submit(job_of(100));
    agent.busy = true;
    if (!checkpoint_is_first) cluster.submit(job_of(50, 50));
    const uint64_t ticket = cluster.send(checkpoint_request(job));
    cluster.settle();
    if (checkpoint_is_first) cluster.submit(job_of(50, 50));
    EXPECT_EQ(agent.records.at(job).order.goal(), proto::GOAL_YIELD);
    agent.busy = false;
    cluster.settle();
    EXPECT_EQ(cluster.state_of(job + 1), "running");
    EXPECT_EQ(cluster.answers.at(ticket).job().images_size(), 1);
  }
}

TEST(Checkpoint, AStoreThatOvertakesItAnswersIt) {
  TestCluster cluster(2);
  cluster.equip();
  const uint64_t job = cluster.submit(job_of(100));
  cluster.agents[0].busy = true;
  const uint64_t ticket = cluster.send(checkpoint_request(job));
  cluster.order(HostOrder::DRAIN, "host0");
  cluster.agents[0].busy = false;
  cluster.settle();
  EXPECT_EQ(cluster.answers.at(ticket).job().images_size(), 1);
}

TEST(Checkpoint, ARefusalOrTheJobsEndIsPassedOn) {
  TestCluster cluster;
  FakeAgent& agent = cluster.agents[0];
  const uint64_t job = cluster.submit(job_of(100));
  agent.refusals[proto::GOAL_CHECKPOINT].set_message("the disk is full");
  EXPECT_EQ(refusal_of(cluster.ask(checkpoint_request(job))), "the disk is full");
  agent.busy = true;
  const uint64_t ticket = cluster.send(checkpoint_request(job));
  cluster.run_for(101);
  EXPECT_TRUE(contains(refusal_of(cluster.answers.at(ticket)), "ended before it could be saved"));
}

TEST(Move, AStoredJobGoesOnElsewhereWithAllItsWork) {
  TestCluster cluster(2);
  cluster.equip();
  const uint64_t job = store_and_crowd_out(cluster);
  cluster.ask(resume_request(job));
  EXPECT_EQ(cluster.show(job).host(), "host1");
  EXPECT_FALSE(cluster.agents[0].records.contains(job));
  cluster.run_for(90.1);
  const proto::JobView ended = cluster.show(job);
  EXPECT_EQ(std::tuple(ended.state(), ended.restart_count()), std::tuple(proto::STATE_COMPLETED, 0));
}

TEST(Move, ItsOwnHostIsPreferredToATighterFit) {
  TestCluster cluster(1, 4);
  cluster.equip();
  const uint64_t job = cluster.submit(job_of(100));
  cluster.ask(suspend_request(job, proto::STATE_STORED));
  cluster.add_host(1);
  cluster.equip();
  cluster.ask(resume_request(job));
  EXPECT_EQ(std::tuple(cluster.state_of(job), cluster.show(job).host()), std::tuple("running", "host0"));
}

TEST(Move, AnOlderSharedImageIsNeverUsedWhileTheHostLives) {
  TestCluster cluster(2);
  cluster.equip();
  const uint64_t job = cluster.submit(job_of(100));
  cluster.ask(checkpoint_request(job));
  cluster.run_for(10);
  cluster.agents[0].copies_stall = true;
  cluster.ask(suspend_request(job, proto::STATE_STORED));
  cluster.submit(on_host(job_of(1000, 1000), "host0"));
  cluster.ask(resume_request(job));
  cluster.run_for(100);
  EXPECT_TRUE(contains(cluster.why(job).reason(), "its image is only on host0's disk"));
  cluster.agents[0].copies_stall = false;
  cluster.settle();
  EXPECT_NEAR(cluster.agents[1].records.at(job).ran_before, 10, 0.01);
}

TEST(Move, WhyNamesEachMismatchAndAMendedHostIsUsed) {
  TestCluster cluster(3);
  cluster.equip();
  cluster.agents[1].info.set_driver_version("590.2");
  cluster.agents[2].info.set_tier("other");
  cluster.restart();
  const uint64_t job = store_and_crowd_out(cluster);
  cluster.ask(resume_request(job));
  const std::string reason = cluster.why(job).reason();
  EXPECT_TRUE(contains(reason, "its image needs driver 580.1, and host1 has 590.2"));
  EXPECT_TRUE(contains(reason, "host2 has another shared tier"));
  cluster.agents[2].info.set_tier("tier");
  cluster.connect(cluster.agents[2]);
  cluster.settle();
  EXPECT_EQ(cluster.show(job).host(), "host2");
}

TEST(Move, AHostThatRefusesTheImageIsTriedOnceAndNothingIsLost) {
  TestCluster cluster(2);
  cluster.equip();
  proto::Refusal& refusal = cluster.agents[1].refusals[proto::GOAL_RUN];
  refusal.set_message("libfoo.so differs on host1");
  refusal.set_wrong_host(true);
  refusal.set_needs_owner(true);
  const uint64_t job = store_and_crowd_out(cluster);
  cluster.ask(resume_request(job));
  cluster.restart();
  cluster.run_for(100);
  EXPECT_EQ(cluster.agents[1].starts_tried, 1);
  EXPECT_TRUE(contains(cluster.why(job).reason(), "libfoo.so differs on host1"));
  cluster.run_for(901);
  EXPECT_EQ(cluster.state_of(job), "running");
  EXPECT_NEAR(cluster.agents[0].records.at(job).ran_before, 10, 0.01);
}

TEST(Move, AJobThatEveryHostRefusesWaitsForItsOwner) {
  TestCluster cluster(2);
  cluster.equip();
  const uint64_t job = cluster.submit(job_of(100));
  cluster.ask(suspend_request(job, proto::STATE_STORED));
  for (FakeAgent& agent : cluster.agents) agent.refusals[proto::GOAL_RUN].set_wrong_host(true);
  cluster.ask(resume_request(job));
  EXPECT_TRUE(cluster.show(job).held());
  cluster.agents[1].refusals.clear();
  cluster.ask(resume_request(job));
  EXPECT_EQ(std::tuple(cluster.state_of(job), cluster.show(job).restart_count()), std::tuple("running", 0));
}

TEST(Move, AnArrivalWhoseAssignmentWasLostIsSentAgain) {
  TestCluster cluster(2);
  cluster.equip();
  const uint64_t job = store_and_crowd_out(cluster);
  cluster.send(resume_request(job));
  cluster.deliver(cluster.agents[0]);
  cluster.flush();
  cluster.restart();
  cluster.settle();
  EXPECT_EQ(cluster.state_of(job), "running");
  EXPECT_EQ(cluster.agents[1].records.at(job).order.incarnation(), 2);
  EXPECT_FALSE(cluster.agents[0].records.contains(job));
}

TEST(Move, AParkedJobIsStoredAndMovedOnlyWhenThatPays) {
  for (const double rivals_window : {0.5, 500.0}) {
    TestCluster cluster(2);
    cluster.equip();
    const uint64_t job = cluster.submit(job_of(100, 5));
    cluster.run_for(6);
    cluster.ask(suspend_request(job, proto::STATE_PARKED));
    cluster.submit(on_host(job_of(rivals_window, rivals_window), "host0"));
    cluster.ask(resume_request(job));
    cluster.run_for(2);
    EXPECT_EQ(cluster.state_of(job), "running");
    EXPECT_EQ(cluster.show(job).host(), rivals_window > 1 ? "host1" : "host0");
  }
}

TEST(Move, AJobThatItsOwnerParkedStaysParked) {
  TestCluster cluster(2);
  cluster.equip();
  const uint64_t job = cluster.submit(job_of(100));
  cluster.ask(suspend_request(job, proto::STATE_PARKED));
  cluster.run_for(600);
  EXPECT_EQ(cluster.state_of(job), "parked");
}

TEST(Move, AnIdleInteractiveJobStaysParked) {
  TestCluster cluster(2);
  cluster.equip();
  FakeAgent& agent = cluster.agents[0];
  proto::JobSpec shell = job_of(1000);
  shell.set_job_class(proto::CLASS_INTERACTIVE);
  const uint64_t job = cluster.submit(shell);
  cluster.ask(suspend_request(job, proto::STATE_PARKED));
  cluster.order(HostOrder::CORDON, "host0");
  // As if its host had parked it, so that only idleness keeps it out of the queue.
  cluster.service->state(cluster.now).jobs.at(job).clear_hold();
  agent.records.at(job).report.set_idle(true);
  agent.report_all(cluster.now);
  cluster.run_for(600);
  EXPECT_EQ(cluster.state_of(job), "parked");
}

TEST(Move, ASmallJobIsMovedToPutAHostBackTogether) {
  TestCluster cluster(2, 2);
  cluster.equip();
  for (const double seconds : {1000, 5, 1000, 5}) cluster.submit(job_of(seconds));
  cluster.run_for(6);
  proto::JobSpec pair = job_of(1000);
  pair.set_gpus(2);
  cluster.submit(pair);
  cluster.run_for(3);
  for (const uint64_t job : {1, 3, 5}) EXPECT_EQ(cluster.state_of(job), "running") << job;
}

TEST(Move, AHostIsToldOfTheStoredJobThatItsGpusAreFreedFor) {
  TestCluster cluster(2);
  cluster.equip();
  const uint64_t job = cluster.submit(job_of(100, 50));
  cluster.ask(suspend_request(job, proto::STATE_STORED));
  cluster.order(HostOrder::CORDON, "host0");
  cluster.submit(job_of(1000));
  cluster.ask(resume_request(job));
  ASSERT_EQ(cluster.agents[1].upcoming.size(), 1);
  EXPECT_EQ(cluster.agents[1].upcoming[0].job(), job);
  EXPECT_EQ(cluster.agents[1].upcoming[0].images_size(), 1);
}

}  // namespace
}  // namespace gpurota::leader
