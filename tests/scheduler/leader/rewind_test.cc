// A ledger that is restored from a backup, under hosts that have gone on without it.
#include "scheduler/leader/ledger/rewind.h"

#include "scheduler/leader/database/schema.h"
#include "scheduler/leader/database/sqlite.h"
#include "tests/scheduler/leader/test_cluster.h"

namespace gpurota::leader {
namespace {

using test::contains;
using test::must;

void back_up(TestCluster& cluster) {
  cluster.service->save_progress(cluster.now);
  cluster.settle();
  must(save_ledger(*must(Sqlite::open(cluster.ledger_path)), cluster.ledger_path + "-backup"));
}

/// No host is connected afterwards.
void restore(TestCluster& cluster) {
  cluster.kill_leader();
  cluster.ledger_path += "-backup";
  {
    Ledger ledger = must(Ledger::open(cluster.ledger_path));
    mark_restored(ledger, 0, cluster.now.wall);
    must(ledger.commit());
  }
  cluster.start_leader();
}

void connect_all(TestCluster& cluster) {
  for (FakeAgent& agent : cluster.agents) cluster.connect(agent);
  cluster.settle();
}

TEST(Rewind, NoEpochOrJobIdIsUsedAgain) {
  TestCluster cluster;
  back_up(cluster);
  for (int starts = 0; starts < 3; ++starts) cluster.restart();
  const uint64_t forgotten = cluster.submit(job_of(1));
  cluster.run_for(2);
  const uint64_t epoch = cluster.greetings.back().epoch();
  restore(cluster);
  connect_all(cluster);
  EXPECT_GT(cluster.greetings.back().epoch(), epoch);
  EXPECT_GT(cluster.submit(job_of(1)), forgotten);
}

TEST(Rewind, AJobThatCameAfterTheBackupRunsOnAndIsChargedInFull) {
  TestCluster cluster;
  back_up(cluster);
  const uint64_t job = cluster.submit(job_of(100, 80), 7);
  cluster.run_for(30);
  restore(cluster);
  connect_all(cluster);
  EXPECT_EQ(cluster.state_of(job), "running");
  EXPECT_EQ(cluster.show(job).spec().owner().uid(), 7);
  const uint64_t next = cluster.submit(job_of(5, 5));
  EXPECT_EQ(cluster.state_of(next), "pending");
  cluster.run_for(100);
  EXPECT_EQ(cluster.state_of(next), "completed");
  EXPECT_NEAR(cluster.show(job).stints(0).ran_s(), 80, 0.01);
  EXPECT_NEAR(cluster.history().at(job).charged_gpu_seconds(), 100, 0.01);
}

TEST(Rewind, AJobOfAnAccountThatCameAfterTheBackupRunsOn) {
  TestCluster cluster(1, 1, "accounts.a.share = 1");
  back_up(cluster);
  ASSERT_FALSE(cluster.ask(apply_request("accounts.a.share = 1\naccounts.b.share = 1"), 0).has_failure());
  const uint64_t job = cluster.submit(job_of(100, 80, "b"));
  restore(cluster);
  connect_all(cluster);
  cluster.run_for(101);
  EXPECT_EQ(cluster.state_of(job), "completed");
}

TEST(Rewind, AJobThatHasEndedSinceIsHeldAndNotRunAgain) {
  TestCluster cluster;
  const uint64_t ran = cluster.submit(job_of(10, 10));
  const uint64_t waited = cluster.submit(job_of(10));
  back_up(cluster);
  cluster.run_for(30);
  restore(cluster);
  connect_all(cluster);
  cluster.run_for(30);
  EXPECT_EQ(cluster.agents[0].starts_tried, 2);
  EXPECT_TRUE(contains(cluster.show(ran).reason(), "restored from a backup"));
  cluster.ask(resume_request(waited));
  cluster.run_for(11);
  EXPECT_EQ(cluster.state_of(waited), "completed");
}

TEST(Rewind, AJobThatHasStartedSinceIsNotStartedOnAHostThatReturnsFirst) {
  TestCluster cluster(2);
  for (FakeAgent& agent : cluster.agents) {
    proto::JobSpec first = job_of(agent.info.name() == "host0" ? 20 : 10, 20);
    first.set_host(agent.info.name());
    cluster.submit(first);
  }
  const uint64_t job = cluster.submit(job_of(100));
  back_up(cluster);
  cluster.run_for(30);
  restore(cluster);
  cluster.connect(cluster.agents[0]);
  cluster.run_for(10);
  EXPECT_TRUE(cluster.agents[0].records.empty());
  cluster.connect(cluster.agents[1]);
  cluster.settle();
  EXPECT_EQ(cluster.show(job).host(), "host1");
  cluster.run_for(71);
  EXPECT_EQ(cluster.state_of(job), "completed");
}

TEST(Rewind, AJobThatHasHadMoreStintsObeysAgain) {
  TestCluster cluster;
  const uint64_t job = cluster.submit(job_of(100, 50));
  cluster.run_for(10);
  cluster.agents[0].report_all(cluster.now);
  back_up(cluster);
  for (int stints = 0; stints < 2; ++stints) {
    cluster.ask(suspend_request(job, proto::STATE_PARKED));
    cluster.ask(resume_request(job));
    cluster.run_for(10);
  }
  cluster.ask(suspend_request(job, proto::STATE_PARKED));
  restore(cluster);
  connect_all(cluster);
  cluster.run_for(10);
  EXPECT_EQ(cluster.state_of(job), "parked");
  cluster.ask(resume_request(job));
  cluster.run_for(71);
  EXPECT_EQ(cluster.state_of(job), "completed");
  // Only the second stint began and ended in the time that was lost.
  EXPECT_NEAR(cluster.history().at(job).charged_gpu_seconds(), 90, 0.01);
}

TEST(Rewind, WithoutARestoreNoHostCanClaimAJob) {
  TestCluster cluster(2);
  proto::JobSpec spec = job_of(100, 50);
  spec.set_host("host0");
  const uint64_t job = cluster.submit(spec);
  FakeAgent& other = cluster.agents[1];
  cluster.connect(other);
  proto::Hello& hello = *other.outbox.back().mutable_hello();
  *hello.add_jobs() = cluster.agents[0].records.at(job).report;
  *hello.add_assignments() = cluster.agents[0].records.at(job).order;
  hello.mutable_assignments(0)->set_incarnation(9);
  cluster.deliver(other);
  cluster.flush();
  other.inbox.clear();
  EXPECT_EQ(cluster.show(job).host(), "host0");
}

/// The host says that it was given this job, and has lost its processes.
void claim(TestCluster& cluster, uint64_t id, const proto::JobSpec& spec, uint64_t incarnation = 1) {
  FakeAgent& agent = cluster.agents[0];
  cluster.connect(agent);
  proto::Hello& hello = *agent.outbox.back().mutable_hello();
  proto::JobReport& report = *hello.add_jobs();
  report.set_job(id);
  report.set_state(proto::STATE_PENDING);
  proto::Assignment& order = *hello.add_assignments();
  order.set_job(id);
  order.set_revision(1);
  order.set_incarnation(incarnation);
  *order.mutable_spec() = spec;
  cluster.deliver(agent);
  cluster.flush();
  agent.inbox.clear();
}

proto::JobSpec admitted_spec(TestCluster& cluster) {
  const uint64_t job = cluster.submit(job_of(1));
  cluster.run_for(2);
  return cluster.show(job).spec();
}

bool has_job(TestCluster& cluster, uint64_t id) {
  return cluster.service->state(cluster.now).jobs.contains(id);
}

TEST(Rewind, NoHostCanMakeUpAJobNumberedZero) {
  TestCluster cluster;
  claim(cluster, 0, admitted_spec(cluster));
  EXPECT_FALSE(has_job(cluster, 0));
}

TEST(Rewind, AJobThatNoLeaderWouldHaveAdmittedIsNotLearnt) {
  TestCluster cluster;
  const proto::JobSpec sound = admitted_spec(cluster);
  back_up(cluster);
  restore(cluster);
  std::vector<proto::JobSpec> unsound(4, sound);
  unsound[0].mutable_owner()->set_uid(UINT32_MAX);
  unsound[1].set_gpus(0);
  unsound[2].mutable_adoption()->add_gpus("GPU-0");
  unsound[2].set_host("nowhere");
  unsound[3].set_account(std::string(100000, 'a'));
  for (const proto::JobSpec& spec : unsound) {
    claim(cluster, 5, spec);
    EXPECT_FALSE(has_job(cluster, 5));
  }
  claim(cluster, 5, sound, UINT64_MAX);
  EXPECT_FALSE(has_job(cluster, 5));
  claim(cluster, 5, sound);
  EXPECT_TRUE(has_job(cluster, 5));
}

TEST(Rewind, AFencedHostDoesNotTakeBackAJobThatHasGoneOnWithoutIt) {
  TestCluster cluster(2);
  const uint64_t job = cluster.submit(job_of(1000));
  back_up(cluster);
  for (int stints = 0; stints < 3; ++stints) {
    cluster.ask(suspend_request(job, proto::STATE_PARKED));
    cluster.ask(resume_request(job));
  }
  cluster.power_off(cluster.agents[0]);
  restore(cluster);
  cluster.connect(cluster.agents[1]);
  cluster.order(proto::HostOrder::FENCE, "host0");
  cluster.ask(resume_request(job));
  cluster.run_for(500);
  cluster.power_on(cluster.agents[0]);
  cluster.run_for(10);
  EXPECT_EQ(cluster.agents[1].starts_tried, 1);
  EXPECT_EQ(cluster.state_of(job), "running");
  EXPECT_TRUE(cluster.agents[0].records.empty());
}

TEST(Rewind, ForAWeekNoSweepIsToldThatAnUnknownJobHasEnded) {
  TestCluster cluster(2);
  back_up(cluster);
  const uint64_t job = cluster.submit(job_of(100));
  restore(cluster);
  cluster.connect(cluster.agents[1]);
  proto::Request census;
  census.mutable_list_images();
  EXPECT_LT(cluster.ask(census).images().last_job(), job);
  cluster.skip(8 * 86400);
  EXPECT_GT(cluster.ask(census).images().last_job(), job);
}

}  // namespace
}  // namespace gpurota::leader
