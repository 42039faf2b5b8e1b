// Cordons, drains, fencing and removal.
#include <gtest/gtest.h>

#include "scheduler/leader/hosts/closures.h"
#include "tests/scheduler/leader/test_cluster.h"

namespace gpurota::leader {
namespace {

using proto::HostOrder;
using test::contains;

proto::Request now(proto::Request request) {
  request.mutable_host_order()->set_cuts_windows(true);
  return request;
}

proto::HostState drain_state(TestCluster& cluster, std::optional<uint32_t> gpu = std::nullopt) {
  return cluster.order(HostOrder::LOOK, "host0", gpu).closure().state();
}

void add_spare_host(TestCluster& cluster, int gpus, const std::string& tier = "tier") {
  cluster.add_host(gpus);
  cluster.equip(tier);
}

TEST(HostOrder, IsForOperatorsAndIsCarriedOutWholeOrNotAtAll) {
  TestCluster cluster(2);
  for (const auto action :
       {HostOrder::CORDON, HostOrder::DRAIN, HostOrder::UNCORDON, HostOrder::FENCE, HostOrder::REMOVE})
    EXPECT_TRUE(contains(refusal_of(cluster.ask(host_request(action, "host0"), 1)), "only an operator"));
  proto::Request two = host_request(HostOrder::DRAIN, "host0");
  two.mutable_host_order()->add_targets()->set_host("hots1");
  EXPECT_TRUE(contains(refusal_of(cluster.ask(two, 0)), "the nearest is 'host1'"));
  EXPECT_TRUE(contains(refusal_of(cluster.ask(host_request(HostOrder::DRAIN, "host0", 1), 0)), "no GPU 1"));
  EXPECT_TRUE(
      contains(refusal_of(cluster.ask(host_request(HostOrder::FENCE, "host0", 0), 0)), "only a whole host"));
  EXPECT_EQ(cluster.host_state("host0"), proto::HOST_READY);
}

TEST(Cordon, LetsJobsRunOnTakesNoneAndOutlivesTheLeader) {
  TestCluster cluster(1, 2);
  const uint64_t first = cluster.submit(job_of(100));
  cluster.order(HostOrder::CORDON, "host0");
  cluster.restart();
  const uint64_t second = cluster.submit(job_of(100));
  EXPECT_EQ(cluster.host_state("host0"), proto::HOST_CORDONED);
  EXPECT_EQ(cluster.state_of(first), "running");
  EXPECT_TRUE(contains(cluster.why(second).reason(), "host0 was cordoned by u0"));
  cluster.order(HostOrder::UNCORDON, "host0");
  EXPECT_EQ(cluster.state_of(second), "running");
}

TEST(Cordon, EachSourceLiftsOnlyItsOwnClosure) {
  TestCluster cluster;
  const auto host = [&]() -> Host& { return cluster.service->state(cluster.now).hosts.at("host0"); };
  proto::ClosureEntry fault;
  fault.set_source("xid");
  fault.set_kind(proto::HOST_CORDONED);
  close_target(cluster.service->state(cluster.now), host(), fault);
  cluster.order(HostOrder::DRAIN, "host0");
  cluster.restart();
  cluster.order(HostOrder::UNCORDON, "host0");
  EXPECT_EQ(cluster.host_state("host0"), proto::HOST_CORDONED);
  cluster.order(HostOrder::DRAIN, "host0");
  EXPECT_TRUE(open_target(cluster.service->state(cluster.now), host(), "", "xid"));
  EXPECT_EQ(cluster.host_state("host0"), proto::HOST_DRAINED);
}

TEST(Cordon, AGpuIsRememberedByItsUuid) {
  TestCluster cluster(1, 2);
  cluster.order(HostOrder::CORDON, "host0", 0);
  proto::HostInfo& info = cluster.agents[0].info;
  info.mutable_gpus(0)->mutable_uuid()->swap(*info.mutable_gpus(1)->mutable_uuid());
  cluster.restart();
  EXPECT_EQ(cluster.show(cluster.submit(job_of(100))).stints(0).gpus(0), "GPU-host0-1");
  const uint64_t second = cluster.submit(job_of(100));
  EXPECT_TRUE(contains(cluster.order(HostOrder::UNCORDON, "host0").notes(0), "still closed: host0:1"));
  EXPECT_EQ(cluster.state_of(second), "pending");
  cluster.order(HostOrder::UNCORDON, "host0", 1);
  EXPECT_EQ(cluster.state_of(second), "running");
}

TEST(Drain, MovesEachKindOfJobAndCutsNoWindow) {
  TestCluster cluster(1, 4);
  cluster.equip();
  const uint64_t guarded = cluster.submit(job_of(100, 60));
  const uint64_t loose = cluster.submit(job_of(100));
  const uint64_t held = cluster.submit(job_of(100));
  proto::JobSpec sharing = job_of(100);
  sharing.set_share_gpu(true);
  sharing.set_gpu_memory_bytes(gibibytes(1).count);
  const uint64_t tenant = cluster.submit(sharing);
  cluster.ask(suspend_request(held, proto::STATE_PARKED));
  add_spare_host(cluster, 4);
  cluster.run_for(10);

  const proto::DrainView start = cluster.order(HostOrder::DRAIN, "host0");
  EXPECT_EQ(start.jobs_size(), 4);
  EXPECT_NEAR(start.empty_at() - cluster.now.wall, 51, 0.1);
  for (const uint64_t job : {loose, tenant}) EXPECT_EQ(cluster.show(job).host(), "host1");
  EXPECT_EQ(cluster.state_of(held), "stored");
  cluster.restart();
  cluster.run_for(49.9);
  EXPECT_EQ(std::tuple(cluster.show(guarded).host(), drain_state(cluster)),
            std::tuple("host0", proto::HOST_DRAINING));
  cluster.run_for(0.2);
  EXPECT_EQ(std::tuple(cluster.show(guarded).host(), drain_state(cluster)),
            std::tuple("host1", proto::HOST_DRAINED));
  EXPECT_EQ(cluster.agents[0].yields_inside_windows, 0);

  cluster.power_off(cluster.agents[0]);
  cluster.ask(resume_request(held));
  cluster.run_for(101);
  for (const auto& [id, ended] : cluster.history()) EXPECT_EQ(ended.job().restart_count(), 0) << id;
  EXPECT_EQ(cluster.history().size(), 4);
}

TEST(Drain, IsNotOverUntilEachImageIsOffTheHostAndTheHostSaysSo) {
  TestCluster cluster(2);
  cluster.equip();
  FakeAgent& agent = cluster.agents[0];
  cluster.ask(suspend_request(cluster.submit(job_of(100)), proto::STATE_PARKED));
  agent.copies_stall = true;
  cluster.order(HostOrder::DRAIN, "host0");
  cluster.run_for(100);
  EXPECT_EQ(cluster.order(HostOrder::LOOK, "host0").jobs(0).reason(), "the copy to the shared tier");
  agent.copies_stall = false;
  cluster.settle();
  EXPECT_EQ(cluster.host_state("host0"), proto::HOST_DRAINED);
  cluster.disconnect(agent);
  EXPECT_EQ(drain_state(cluster), proto::HOST_DRAINING);
}

TEST(Drain, ShowsARefusalAndTriesAgain) {
  TestCluster cluster;
  cluster.equip();
  cluster.submit(job_of(100));
  cluster.agents[0].refusals[proto::GOAL_EVACUATE].set_message("the disk is full");
  cluster.order(HostOrder::DRAIN, "host0");
  EXPECT_EQ(cluster.order(HostOrder::LOOK, "host0").jobs(0).reason(), "the disk is full");
  cluster.agents[0].refusals.clear();
  cluster.run_for(6);
  EXPECT_EQ(drain_state(cluster), proto::HOST_DRAINED);
}

TEST(Drain, WithNoSharedTierJobsGoOnAfterTheReboot) {
  TestCluster cluster(2);
  cluster.equip("");
  const uint64_t job = cluster.submit(job_of(100));
  EXPECT_TRUE(contains(cluster.order(HostOrder::DRAIN, "host0").notes(0), "no shared tier"));
  EXPECT_EQ(drain_state(cluster), proto::HOST_DRAINED);
  cluster.power_off(cluster.agents[0]);
  cluster.run_for(60);
  cluster.power_on(cluster.agents[0]);
  EXPECT_EQ(cluster.state_of(job), "stored");
  cluster.order(HostOrder::UNCORDON, "host0");
  const proto::JobView view = cluster.show(job);
  EXPECT_EQ(std::tuple(view.state(), view.host(), view.restart_count()),
            std::tuple(proto::STATE_RUNNING, "host0", 0));
}

TEST(Drain, NowCutsTheWindowAndTheStintSaysByHowMuch) {
  TestCluster cluster(2);
  cluster.equip();
  const uint64_t job = cluster.submit(job_of(100, 60));
  cluster.order(HostOrder::DRAIN, "host0");
  cluster.run_for(10);
  cluster.ask(now(host_request(HostOrder::DRAIN, "host0")), 0);
  const proto::JobView view = cluster.show(job);
  EXPECT_EQ(view.host(), "host1");
  EXPECT_NEAR(view.stints(0).window_cut_s(), 50, 0.01);
  EXPECT_TRUE(contains(view.stints(0).reason(), "host0 was drained by u0"));
}

TEST(Drain, ADryRunNamesWhoWouldLoseStateAndChangesNothing) {
  TestCluster cluster(1, 3);
  cluster.equip();
  proto::JobSpec restarts = job_of(100);
  restarts.set_on_preempt(proto::ON_PREEMPT_REQUEUE);
  proto::JobSpec adopted = job_of(100);
  adopted.set_host("host0");
  adopted.mutable_adoption()->set_pid(7);
  for (const auto& spec : {job_of(100), restarts, adopted}) cluster.submit(spec);
  proto::Request request = host_request(HostOrder::DRAIN, "host0");
  request.mutable_host_order()->set_dry_run(true);
  const proto::DrainView view = cluster.ask(request, 0).drains().targets(0);
  EXPECT_EQ(view.jobs(0).loses_state(), "");
  EXPECT_TRUE(contains(view.jobs(1).loses_state(), "its own checkpoints"));
  EXPECT_TRUE(contains(view.jobs(2).loses_state(), "it is ended"));
  EXPECT_EQ(std::tuple(cluster.host_state("host0"), cluster.state_of(1)),
            std::tuple(proto::HOST_READY, "running"));
  cluster.order(HostOrder::DRAIN, "host0");
  EXPECT_EQ(std::tuple(cluster.state_of(1), cluster.state_of(2), cluster.state_of(3), drain_state(cluster)),
            std::tuple("stored", "pending", "cancelled", proto::HOST_DRAINED));
}

TEST(Drain, OneThatWasCalledOffMovesNobodyAndItsGenerationNeverReturns) {
  TestCluster cluster;
  cluster.equip();
  const uint64_t job = cluster.submit(job_of(100, 60));
  const auto drain = [&] { return cluster.order(HostOrder::DRAIN, "host0").closure().generation(); };
  const uint64_t first = drain();
  EXPECT_EQ(drain(), first);
  cluster.order(HostOrder::UNCORDON, "host0");
  cluster.restart();
  cluster.run_for(70);
  EXPECT_EQ(cluster.show(job).stints(0).ended_by(), proto::ENDED_BY_NOTHING);
  EXPECT_GT(drain(), first);
}

TEST(Drain, OfOneGpuOnlyParksItsJobAndLeavesTheOthersAlone) {
  TestCluster cluster(1, 3);
  cluster.equip();
  const uint64_t moved = cluster.submit(job_of(100, 20));
  const uint64_t other = cluster.submit(job_of(100));
  EXPECT_EQ(cluster.order(HostOrder::DRAIN, "host0", 0).jobs_size(), 1);
  cluster.run_for(21);
  const proto::JobView view = cluster.show(moved);
  EXPECT_EQ(std::tuple(view.stints(0).ended_by(), view.stints(1).gpus(0)),
            std::tuple(proto::ENDED_BY_PARK, "GPU-host0-2"));
  EXPECT_EQ(cluster.show(other).stints_size(), 1);
  EXPECT_EQ(std::tuple(drain_state(cluster, 0), cluster.host_state("host0")),
            std::tuple(proto::HOST_DRAINED, proto::HOST_READY));
}

TEST(Shutdown, AHostThatIsStoppingTakesNoJob) {
  TestCluster cluster;
  cluster.agents[0].host_status.set_stopping(true);
  cluster.agents[0].report_status();
  EXPECT_TRUE(contains(cluster.why(cluster.submit(job_of(100))).reason(), "host0 is shutting down"));
}

TEST(Fence, JobsGoOnFromTheirLastSharedImageOrStartAgainAndPayForWhatIsKept) {
  TestCluster cluster(1, 2);
  cluster.equip();
  FakeAgent& agent = cluster.agents[0];
  const uint64_t saved = cluster.submit(job_of(100, 90));
  const uint64_t unsaved = cluster.submit(job_of(100, 90));
  add_spare_host(cluster, 2);
  cluster.run_for(10);
  cluster.ask(checkpoint_request(saved));
  cluster.run_for(10);
  agent.report_all(cluster.now);
  cluster.settle();
  cluster.power_off(agent);
  cluster.run_for(300);
  EXPECT_EQ(cluster.state_of(saved), "unknown");
  cluster.restart();

  const proto::DrainView view = cluster.order(HostOrder::FENCE, "host0");
  EXPECT_TRUE(contains(view.jobs(0).loses_state(), "an image that was made 5m10s ago"));
  cluster.run_for(2);
  EXPECT_NEAR(cluster.agents[1].records.at(saved).ran_before, 10, 0.01);
  for (const uint64_t job : {saved, unsaved}) {
    const proto::JobView shown = cluster.show(job);
    EXPECT_EQ(std::tuple(shown.host(), shown.stints(0).ended_by(), shown.restart_count()),
              std::tuple("host1", proto::ENDED_BY_FAULT, job == saved ? 0 : 1));
    EXPECT_NEAR(shown.stints(0).held_s(), 20, 0.01);
  }
  EXPECT_NEAR(cluster.share("default").used(), 10 + 2 * 1, 0.1);
}

TEST(Fence, AParkedJobThatIsTiedToItsGpusKeepsItsSharedImageUnlessThatNamesThem) {
  for (const bool names_gpus : {false, true}) {
    TestCluster cluster(2);
    cluster.equip();
    FakeAgent& agent = cluster.agents[0];
    const uint64_t job = cluster.submit(on_host(job_of(100), "host0"));
    cluster.ask(checkpoint_request(job));
    cluster.ask(suspend_request(job, proto::STATE_PARKED));
    proto::JobReport& report = agent.records.at(job).report;
    report.set_bound_to_gpus(true);
    report.mutable_images(0)->set_names_gpus(names_gpus);
    agent.report_all(cluster.now);
    cluster.settle();
    cluster.power_off(agent);
    cluster.order(HostOrder::FENCE, "host0");
    EXPECT_EQ(cluster.state_of(job), names_gpus ? "pending" : "stored");
    EXPECT_EQ(cluster.show(job).images_size(), names_gpus ? 0 : 1);
  }
}

TEST(Fence, AHostThatReturnsDiscardsItsCopiesAndStaysOutUntilUncordoned) {
  TestCluster cluster(2);
  cluster.equip();
  FakeAgent& agent = cluster.agents[0];
  const uint64_t job = cluster.submit(job_of(1000));
  cluster.power_off(agent);
  cluster.order(HostOrder::FENCE, "host0");
  cluster.run_for(2);
  const uint64_t next = cluster.submit(job_of(100));
  agent.dead = false;
  cluster.connect(agent);
  cluster.deliver(agent);
  cluster.flush();
  ASSERT_EQ(agent.inbox.size(), 1);
  EXPECT_EQ(agent.inbox[0].goal(), proto::GOAL_DISCARD);
  cluster.settle();
  EXPECT_TRUE(agent.records.empty());
  EXPECT_EQ(std::tuple(cluster.host_state("host0"), cluster.state_of(next), cluster.show(job).host()),
            std::tuple(proto::HOST_FENCED, "pending", "host1"));
  cluster.order(HostOrder::UNCORDON, "host0");
  EXPECT_EQ(cluster.state_of(next), "running");
}

TEST(Fence, AnAgentOfTheFirstReleaseIsRidOfItsCopiesToo) {
  TestCluster cluster(2);
  FakeAgent& agent = cluster.agents[0];
  agent.first_release = true;
  const uint64_t job = cluster.submit(job_of(1000));
  cluster.power_off(agent);
  cluster.order(HostOrder::FENCE, "host0");
  cluster.run_for(2);
  agent.dead = false;
  cluster.connect(agent);
  cluster.deliver(agent);
  cluster.flush();
  cluster.settle();
  EXPECT_TRUE(agent.records.empty());
  EXPECT_EQ(std::tuple(cluster.state_of(job), cluster.show(job).host()), std::tuple("running", "host1"));
}

TEST(Fence, AConnectedHostsJobsAreKilledOnlyWithNowAndBeforeTheyGoOn) {
  TestCluster cluster(2);
  cluster.equip();
  const uint64_t job = cluster.submit(job_of(100));
  EXPECT_TRUE(
      contains(refusal_of(cluster.ask(host_request(HostOrder::FENCE, "host0"), 0)), "still connected"));
  cluster.ask(now(host_request(HostOrder::FENCE, "host0")), 0);
  EXPECT_TRUE(cluster.agents[0].records.empty());
  EXPECT_EQ(cluster.state_of(job), "pending");
  cluster.run_for(6);
  EXPECT_EQ(cluster.show(job).host(), "host1");
}

TEST(Fence, EndsTheCancellationThatWaitedForTheHost) {
  TestCluster cluster(2);
  const uint64_t job = cluster.submit(job_of(100));
  cluster.power_off(cluster.agents[0]);
  const uint64_t ticket = cluster.send(cancel_request(job));
  cluster.order(HostOrder::FENCE, "host0");
  EXPECT_EQ(cluster.answers.at(ticket).job().state(), proto::STATE_CANCELLED);
}

TEST(Remove, NeedsAHostThatNoJobDependsOnAndThatHasGone) {
  TestCluster cluster(2);
  cluster.equip();
  const uint64_t job = cluster.submit(job_of(100));
  const auto remove = [&] { return refusal_of(cluster.ask(host_request(HostOrder::REMOVE, "host0"), 0)); };
  cluster.ask(suspend_request(job, proto::STATE_PARKED));
  EXPECT_TRUE(contains(remove(), "job 1 still depends on host0"));
  cluster.order(HostOrder::DRAIN, "host0");
  EXPECT_TRUE(contains(remove(), "stop its agent first"));
  cluster.power_off(cluster.agents[0]);
  cluster.order(HostOrder::REMOVE, "host0");
  cluster.restart();
  EXPECT_THROW(cluster.host_state("host0"), std::runtime_error);
  cluster.ask(resume_request(job));
  EXPECT_EQ(std::tuple(cluster.state_of(job), cluster.show(job).restart_count()), std::tuple("running", 0));
}

}  // namespace
}  // namespace gpurota::leader
