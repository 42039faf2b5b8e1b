// What the leader accepts, and how it takes a job from submission to its end.
#include <cmath>
#include <functional>

#include "tests/scheduler/leader/test_cluster.h"

namespace gpurota::leader {
namespace {

using proto::JobSpec;
using test::contains;

constexpr const char* kTeams = R"(
accounts."lab" = {share = 1, users = ["u1"]}
accounts."lab/train" = {share = 1, users = ["u3"]}
accounts."lab/eval" = {share = 1}
accounts."ops" = {share = 1, users = ["@even"]}
)";

proto::Refusal refusal(const std::string& message, double retry_after = 0, bool needs_owner = false) {
  proto::Refusal made;
  made.set_message(message);
  made.set_retry_after_s(retry_after);
  made.set_needs_owner(needs_owner);
  return made;
}

TEST(Submit, FillsInTheDefaults) {
  TestCluster cluster;
  const proto::Submitted submitted = cluster.ask(submit_request(job_of(5))).submitted();
  const JobSpec& spec = submitted.job().spec();
  EXPECT_EQ(
      std::tuple(spec.account(), spec.name(), spec.output(), spec.gpus(), spec.signal(), spec.grace_s()),
      std::tuple("default", "work", "/home/u/gpurota-1.out", 1, 15, 30));
  EXPECT_TRUE(contains(submitted.notes(0), "job 1 is unallocated"));

  JobSpec debug = job_of(5);
  debug.set_job_class(proto::CLASS_DEBUG);
  debug.set_name("a/b");
  debug.set_output("logs/%x-%j-%u-%%j-%q%");
  debug.mutable_owner()->set_uid(0);
  const proto::JobView job = cluster.show(cluster.submit(debug, 7));
  EXPECT_EQ(job.spec().output(), "/home/u/logs/a_b-2-u7-%j-%q%");
  EXPECT_EQ(
      std::tuple(job.spec().min_runtime_s(), job.spec().grace_s(), job.spec().owner().uid(), job.allocated()),
      std::tuple(900, 300, 7, true));
}

TEST(Submit, ARefusalSaysWhyAndLeavesNothingBehind) {
  TestCluster cluster(2, 4, kTeams);
  const std::vector<std::pair<std::function<void(JobSpec&)>, std::string>> cases{
      {[](JobSpec& s) { s.set_account("trian"); }, "no account 'trian'; the nearest is 'lab/train'"},
      {[](JobSpec& s) { s.set_account("lab"); }, "takes no jobs; choose one below it: lab/eval, lab/train"},
      {[](JobSpec& s) { s.set_account("ops"); }, "u1 is not a member of account 'ops'"},
      {[](JobSpec& s) { s.clear_account(); }, "several accounts; choose one with -A: lab/eval, lab/train"},
      {[](JobSpec& s) { s.set_gpus(0); }, "at least one GPU"},
      {[](JobSpec& s) { s.set_gpus(9); }, "no host has more than 4, and all together have 8"},
      {[](JobSpec& s) { s.set_gpus(UINT32_MAX); }, "no host has more than 4"},
      {[](JobSpec& s) { s.set_gpu_type("h10"); }, "no GPU of type 'h10'; it has h100"},
      {[](JobSpec& s) { s.set_cpus(9); }, "9 CPUs, but no host with its GPUs has more than 8"},
      {[](JobSpec& s) { s.set_cpus(NAN); }, "not a possible amount"},
      {[](JobSpec& s) { s.set_memory_bytes(gibibytes(65).count); }, "65 GiB of memory, but"},
      {[](JobSpec& s) { s.set_host("hots1"); }, "no host 'hots1'; the nearest is 'host1'"},
      {[](JobSpec& s) { s.set_min_runtime_s(8 * 3600 + 1); }, "--min-runtime is at most 8h"},
      {[](JobSpec& s) { s.set_job_class(proto::CLASS_DEBUG), s.set_gpus(3); }, "at most 2 GPUs"},
      {[](JobSpec& s) { s.set_job_class(proto::CLASS_DEBUG), s.set_min_runtime_s(901); }, "at most 15m"},
      {[](JobSpec& s) { s.set_signal(99); }, "no signal 99"},
      {[](JobSpec& s) { s.set_grace_s(3601); }, "--grace is at most 1h"},
      {[](JobSpec& s) { s.clear_argv(); }, "no command"},
      {[](JobSpec& s) { s.set_directory("here"); }, "absolute path"},
      {[](JobSpec& s) { s.set_output(std::string(5000, 'x')); }, "path is longer"},
  };
  for (const auto& [spoil, line] : cases) {
    JobSpec spec = job_of(5, 0, "lab/eval");
    spoil(spec);
    EXPECT_TRUE(contains(refusal_of(cluster.ask(submit_request(spec))), line));
  }
  EXPECT_TRUE(contains(refusal_of(cluster.ask(submit_request(job_of(5)), 5)), "u5 is in no account"));
  EXPECT_EQ(cluster.submit(job_of(5, 8 * 3600, "LAB/Eval")), 1);
  EXPECT_EQ(cluster.show(1).spec().account(), "lab/eval");
  EXPECT_EQ(cluster.show(cluster.submit(job_of(5), 2)).spec().account(), "ops");
}

TEST(Submit, AnAgentWithoutRootRunsOnlyItsOwnUsersJobs) {
  TestCluster cluster;
  cluster.agents[0].info.set_agent_uid(2);
  cluster.connect(cluster.agents[0]);
  EXPECT_TRUE(contains(refusal_of(cluster.ask(submit_request(job_of(5)), 0)), "host0 runs as uid 2"));
  EXPECT_EQ(cluster.state_of(cluster.submit(job_of(5), 2)), "running");
}

TEST(Submit, ATokenGivesOneJobEvenAfterARestartAndItsEnd) {
  TestCluster cluster;
  const auto id_for = [&](uint32_t uid) {
    return cluster.ask(submit_request(job_of(5), "t"), uid).submitted().job().id();
  };
  EXPECT_EQ(id_for(1), 1);
  EXPECT_EQ(id_for(1), 1);
  cluster.run_for(6);
  cluster.restart();
  EXPECT_EQ(id_for(1), 1);
  EXPECT_EQ(id_for(2), 2);
}

TEST(Submit, TheEnvironmentGoesOnlyToTheAgentAndIsNotKeptAfterTheEnd) {
  TestCluster cluster;
  const uint64_t job = cluster.submit(job_of(5));
  EXPECT_EQ(cluster.agents[0].records.at(job).order.spec().environment(0), "SECRET=hunter2");
  EXPECT_EQ(cluster.show(job).spec().environment_size(), 0);
  cluster.run_for(6);
  cluster.kill_leader();
  EXPECT_EQ(test::must(read_file(cluster.ledger_path)).find("hunter2"), std::string::npos);
}

TEST(Submit, APreviewSaysTheWaitAndTheCostAndSubmitsNothing) {
  TestCluster cluster(1, 2);
  JobSpec spec = job_of(1000, 100);
  spec.set_gpus(2);
  cluster.submit(spec);
  proto::Request request;
  *request.mutable_preview()->mutable_spec() = spec;
  const proto::Explanation preview = cluster.ask(request, 2).explanation();
  EXPECT_NEAR(preview.earliest_start() - preview.now(), 100, 0.01);
  EXPECT_EQ(preview.window_cost(), 200);
  EXPECT_EQ(cluster.submit(spec), 2);
}

TEST(Jobs, TwoTakeTurnsOnOneGpuAsSoonAsEachWindowEnds) {
  TestCluster cluster;
  cluster.submit(job_of(7, 2));
  cluster.submit(job_of(7, 2));
  proto::Request wait;
  wait.mutable_wait()->set_job(1);
  const uint64_t ticket = cluster.send(wait);
  cluster.run_for(15);
  const proto::JobView job = cluster.answers.at(ticket).job();
  EXPECT_EQ(std::tuple(job.state(), job.has_exit_code(), job.exit_code()),
            std::tuple(proto::STATE_COMPLETED, true, 0));
  ASSERT_GE(job.stints_size(), 3);
  EXPECT_NEAR(job.stints(0).ran_s(), 2, 0.001);
  EXPECT_TRUE(contains(job.stints(0).reason(), "preempted for job 2"));
  EXPECT_EQ(cluster.state_of(2), "completed");
  EXPECT_EQ(cluster.agents[0].yields_inside_windows, 0);
  EXPECT_TRUE(cluster.agents[0].records.empty());
}

TEST(Jobs, ARequeuedOneIsForgottenByItsHostAndKeepsItsTotals) {
  TestCluster cluster(2);
  JobSpec spec = job_of(100);
  spec.set_on_preempt(proto::ON_PREEMPT_REQUEUE);
  const uint64_t job = cluster.submit(spec);
  const std::string first = cluster.show(job).host();
  cluster.run_for(10);
  cluster.submit(on_host(job_of(500, 500), first));
  const proto::JobView moved = cluster.show(job);
  EXPECT_NE(moved.host(), first);
  EXPECT_EQ(moved.restart_count(), 1);
  EXPECT_NEAR(moved.ran_s(), 10, 0.01);
  EXPECT_EQ(cluster.agents[0].records.count(job) + cluster.agents[1].records.count(job), 1);
}

TEST(Jobs, ASuspendedOneWaitsForItsHostAndIfBoundForItsGpu) {
  for (const bool bound : {false, true}) {
    TestCluster cluster(1, 2);
    const uint64_t job = cluster.submit(job_of(100));
    const std::string gpu = cluster.show(job).stints(0).gpus(0);
    cluster.submit(job_of(10, 10));
    cluster.ask(suspend_request(job, proto::STATE_PARKED));
    cluster.agents[0].records.at(job).report.set_bound_to_gpus(bound);
    cluster.agents[0].report_all(cluster.now);
    cluster.submit(job_of(20, 20));
    cluster.add_host(1);
    cluster.ask(resume_request(job));
    EXPECT_EQ(cluster.state_of(job), "parked");
    cluster.run_for(11);
    EXPECT_EQ(cluster.state_of(job), bound ? "parked" : "running");
    cluster.run_for(10);
    EXPECT_EQ(cluster.show(job).stints(1).gpus(0) == gpu, bound);
  }
}

TEST(Jobs, OnlyTheOwnerOrAnOperatorActsOnOne) {
  TestCluster cluster;
  const uint64_t job = cluster.submit(job_of(100));
  for (const auto& request :
       {cancel_request(job), suspend_request(job, proto::STATE_PARKED), resume_request(job)}) {
    EXPECT_TRUE(contains(refusal_of(cluster.ask(request, 2)), "job 1 belongs to u1"));
  }
  EXPECT_TRUE(contains(refusal_of(cluster.ask(cancel_request(9))), "there is no job 9"));
  EXPECT_EQ(cluster.ask(cancel_request(job), 0).job().exit_code(), 130);
  EXPECT_EQ(cluster.ask(cancel_request(job)).job().state(), proto::STATE_CANCELLED);
  EXPECT_TRUE(contains(refusal_of(cluster.ask(resume_request(job))), "already ended"));
}

TEST(Jobs, ListsComeInPages) {
  TestCluster cluster;
  JobSpec spec = job_of(100);
  spec.add_argv(std::string(4000, 'x'));
  for (int i = 0; i < 700; ++i) cluster.send(submit_request(spec));
  proto::Request request;
  int pages = 0;
  int jobs = 0;
  for (bool more = true; more; ++pages) {
    request.mutable_list_jobs()->set_after(jobs);
    const proto::JobList page = cluster.ask(request).jobs();
    jobs += page.jobs_size();
    more = page.more();
  }
  EXPECT_EQ(std::pair(jobs, pages), std::pair(700, 3));
  cluster.service->cancel_all(cluster.now);
  cluster.settle();
  EXPECT_EQ(cluster.history().size(), 700);
}

TEST(Suspend, IsAnsweredWhenDoneGoesDeeperAndLastsUntilResume) {
  TestCluster cluster;
  const uint64_t job = cluster.submit(job_of(100, 50));
  cluster.agents[0].busy = true;
  const uint64_t ticket = cluster.send(suspend_request(job, proto::STATE_PAUSED));
  cluster.settle();
  EXPECT_FALSE(cluster.answers.contains(ticket));
  cluster.agents[0].busy = false;
  cluster.settle();
  EXPECT_EQ(cluster.answers.at(ticket).job().state(), proto::STATE_PAUSED);
  cluster.ask(resume_request(job));
  EXPECT_EQ(cluster.state_of(job), "running");
  for (const auto depth : {proto::STATE_PARKED, proto::STATE_PARKED, proto::STATE_STORED}) {
    EXPECT_EQ(cluster.ask(suspend_request(job, depth)).job().state(), depth);
  }
  EXPECT_EQ(cluster.ask(suspend_request(job, proto::STATE_PAUSED)).job().state(), proto::STATE_STORED);
  cluster.restart();
  cluster.run_for(200);
  EXPECT_EQ(std::pair(cluster.why(job).stage(), cluster.why(job).reason()),
            (std::pair<std::string, std::string>("held", "suspended by u1")));
  cluster.agents[0].busy = true;
  cluster.ask(resume_request(job));
  EXPECT_EQ(cluster.why(job).stage(), "restoring");
  cluster.agents[0].busy = false;
  cluster.ask(resume_request(job));
  EXPECT_EQ(cluster.state_of(job), "running");
}

TEST(Suspend, AStintThatEndsInAStoreSaysSo) {
  TestCluster cluster;
  const uint64_t job = cluster.submit(job_of(100));
  EXPECT_EQ(cluster.ask(suspend_request(job, proto::STATE_STORED)).job().stints(0).ended_by(),
            proto::ENDED_BY_STORE);
}

TEST(Suspend, HoldsAPendingJob) {
  TestCluster cluster;
  cluster.submit(job_of(5));
  const uint64_t job = cluster.submit(job_of(5));
  EXPECT_TRUE(cluster.ask(suspend_request(job, proto::STATE_STORED)).job().held());
  cluster.run_for(60);
  EXPECT_EQ(cluster.state_of(job), "pending");
  cluster.ask(resume_request(job));
  EXPECT_EQ(cluster.state_of(job), "running");
}

TEST(Suspend, ARefusalHoldsTheJobOnlyIfItNoLongerRuns) {
  TestCluster cluster;
  const uint64_t job = cluster.submit(job_of(100));
  cluster.agents[0].refusals = {{proto::GOAL_PARK, refusal("no park")},
                                {proto::GOAL_STORE, refusal("no dump")}};
  EXPECT_EQ(refusal_of(cluster.ask(suspend_request(job, proto::STATE_PARKED))), "no park");
  EXPECT_EQ(cluster.state_of(job), "running");
  EXPECT_FALSE(cluster.show(job).held());
  EXPECT_EQ(refusal_of(cluster.ask(suspend_request(job, proto::STATE_STORED))),
            "no dump; it is held until `gpurota resume 1`");
  EXPECT_EQ(cluster.state_of(job), "parked");
  EXPECT_TRUE(cluster.show(job).held());
  cluster.ask(resume_request(job));
  EXPECT_EQ(cluster.state_of(job), "running");
}

TEST(Suspend, APausedJobIsChargedAndPreemptedAfterItsWindowAndStaysSuspended) {
  TestCluster cluster;
  const uint64_t job = cluster.submit(job_of(100, 10));
  cluster.ask(suspend_request(job, proto::STATE_PAUSED));
  const uint64_t other = cluster.submit(job_of(5, 10), 2);
  cluster.run_for(9);
  EXPECT_EQ(cluster.state_of(job), "paused");
  cluster.run_for(60);
  EXPECT_EQ(cluster.state_of(other), "completed");
  EXPECT_EQ(cluster.state_of(job), "parked");
  EXPECT_NEAR(cluster.share("default").used(), 15, 0.01);
}

TEST(Suspend, PausingDoesNotEscapeAPreemption) {
  TestCluster cluster;
  const uint64_t job = cluster.submit(job_of(100));
  cluster.agents[0].busy = true;
  const uint64_t other = cluster.submit(job_of(5, 10), 2);
  const uint64_t ticket = cluster.send(suspend_request(job, proto::STATE_PAUSED));
  cluster.settle();
  cluster.agents[0].busy = false;
  cluster.settle();
  EXPECT_EQ(cluster.answers.at(ticket).job().state(), proto::STATE_PARKED);
  EXPECT_EQ(cluster.state_of(other), "running");
}

TEST(Failures, AFailingStartBacksOffAndIsThenHeld) {
  TestCluster cluster;
  FakeAgent& agent = cluster.agents[0];
  agent.refusals[proto::GOAL_RUN] = refusal("no room", 3);
  const uint64_t job = cluster.submit(job_of(5, 5));
  cluster.run_for(2.9);
  EXPECT_EQ(agent.starts_tried, 1);
  EXPECT_TRUE(contains(cluster.why(job).reason(), "no room; it is tried again in"));
  cluster.run_for(0.2);
  EXPECT_EQ(agent.starts_tried, 2);
  cluster.run_for(3600);
  EXPECT_EQ(agent.starts_tried, 8);
  EXPECT_EQ(cluster.show(job).reason(), "held after 8 failures in a row: no room");
  agent.refusals.clear();
  cluster.ask(resume_request(job));
  EXPECT_EQ(cluster.state_of(job), "running");
}

TEST(Failures, AStartThatNeedsItsOwnerIsNotTriedAgain) {
  TestCluster cluster;
  cluster.agents[0].refusals[proto::GOAL_RUN] = refusal("a file changed", 0, true);
  const uint64_t job = cluster.submit(job_of(5));
  cluster.run_for(3600);
  EXPECT_EQ(cluster.agents[0].starts_tried, 1);
  EXPECT_TRUE(cluster.show(job).held());
}

TEST(Failures, AJobThatKeepsFaultingIsHeld) {
  TestCluster cluster;
  const uint64_t job = cluster.submit(job_of(1e6));
  int faults = 0;
  for (; faults < 20 && cluster.state_of(job) == "running"; ++faults) {
    cluster.agents[0].fault(job, cluster.now);
    cluster.run_for(100);
  }
  EXPECT_EQ(faults, 8);
  EXPECT_TRUE(contains(cluster.show(job).reason(), "it crashed"));
}

TEST(Failures, ARefusedYieldIsNotAskedAgainTooSoon) {
  TestCluster cluster;
  cluster.submit(job_of(100));
  cluster.agents[0].refusals[proto::GOAL_YIELD] = refusal("not now", 20);
  const uint64_t job = cluster.submit(job_of(50, 5));
  cluster.agents[0].refusals.clear();
  cluster.run_for(19.9);
  EXPECT_EQ(cluster.agents[0].yields_asked, 1);
  cluster.run_for(0.2);
  EXPECT_EQ(cluster.state_of(job), "running");
}

TEST(Hosts, JobsOfAnUnreachableOneKeepTheirGpusAndStartNowhereElse) {
  TestCluster cluster(2);
  cluster.submit(on_host(job_of(5), "host0"));
  const uint64_t job = cluster.submit(job_of(1000));
  cluster.kill_leader();
  cluster.start_leader();
  cluster.connect(cluster.agents[0]);
  cluster.run_for(500);
  EXPECT_EQ(cluster.state_of(job), "unknown");
  EXPECT_EQ(cluster.why(job).stage(), "unreachable");
  EXPECT_TRUE(cluster.agents[0].records.empty());
  cluster.connect(cluster.agents[1]);
  cluster.settle();
  EXPECT_EQ(cluster.state_of(job), "running");
  EXPECT_EQ(cluster.agents[1].starts_tried, 1);
}

TEST(Hosts, OneThatLostItsRecordsHasItsJobsStartedAgain) {
  TestCluster cluster;
  const uint64_t job = cluster.submit(job_of(100, 50));
  cluster.run_for(10);
  cluster.agents[0].report_all(cluster.now);
  cluster.settle();
  cluster.agents[0].records.clear();
  cluster.connect(cluster.agents[0]);
  cluster.run_for(2);
  const proto::JobView view = cluster.show(job);
  EXPECT_EQ(std::pair(view.state(), view.stints(0).ended_by()),
            std::pair(proto::STATE_RUNNING, proto::ENDED_BY_FAULT));
  EXPECT_NEAR(view.stints(0).held_s(), 10, 0.01);
}

TEST(Hosts, JobsKeepTheirGpusWhenAnotherGpuDisappears) {
  TestCluster cluster(1, 3);
  for (const double seconds : {1, 100, 1}) cluster.submit(job_of(seconds));
  cluster.run_for(2);
  auto& gpus = *cluster.agents[0].info.mutable_gpus();
  gpus.erase(gpus.begin());
  cluster.connect(cluster.agents[0]);
  EXPECT_EQ(cluster.show(cluster.submit(job_of(5))).stints(0).gpus(0), "GPU-host0-2");
  EXPECT_EQ(cluster.state_of(cluster.submit(job_of(5))), "pending");
}

TEST(Hosts, OneFromAnotherReleaseOrLedgerIsRejected) {
  TestCluster cluster;
  FakeAgent& agent = cluster.agents[0];
  cluster.connect(agent);
  agent.outbox.front().mutable_hello()->set_version(2);
  cluster.settle();
  EXPECT_TRUE(contains(cluster.greetings.back().rejection(), "speaks protocol 2"));
  cluster.connect(agent);
  agent.outbox.front().mutable_hello()->add_jobs()->set_job(41);
  cluster.settle();
  EXPECT_TRUE(
      contains(cluster.greetings.back().rejection(), "job 41, which this leader's ledger never issued"));
}

}  // namespace
}  // namespace gpurota::leader
