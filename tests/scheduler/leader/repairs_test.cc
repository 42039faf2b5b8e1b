// The repair loop and rolling drains.
#include <gtest/gtest.h>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/text.h"
#include "scheduler/leader/hosts/repair_book.h"
#include "tests/scheduler/leader/test_cluster.h"

namespace gpurota::leader {
namespace {

using proto::Ailment;
using proto::HostOrder;
using proto::RepairCommand;
using proto::RepairReport;
using test::contains;
using Words = std::vector<std::string>;

class Ward : public TestCluster {
 public:
  Ward(int hosts, int gpus, const Words& hooks = {"reset", "reboot", "ticket", "upgrade"})
      : TestCluster(hosts, gpus) {
    for (FakeAgent& agent : agents) agent.info.mutable_hooks()->Assign(hooks.begin(), hooks.end());
    equip();
  }

  void ail(int host, const std::string& source, Ailment::Action action, std::optional<int> gpu,
           bool whole_host = false) {
    Ailment& ailment = *agents[host].host_status.add_ailments();
    ailment.set_id(++last_ailment_);
    ailment.set_source(source);
    ailment.set_action(action);
    if (gpu) ailment.set_gpu(agents[host].info.gpus(*gpu).uuid());
    ailment.set_whole_host(whole_host);
    ailment.set_remedy(whole_host ? "reboot" : "reset");
    agents[host].report_status();
    settle();
  }
  void xid48(int host = 0, int gpu = 0) { ail(host, "xid-48", Ailment::EVICT, gpu); }
  void fail_check(int host) { ail(host, "check:disk", Ailment::EVICT, std::nullopt, true); }

  /// For the host's latest order.
  void answer(int host, RepairReport::Stage stage) {
    FakeAgent& agent = agents[host];
    ASSERT_FALSE(agent.repair_orders.empty());
    const proto::RepairOrder& order = agent.repair_orders.back();
    agent.host_status.clear_repairs();
    RepairReport& report = *agent.host_status.add_repairs();
    report.set_id(order.id());
    report.set_stage(stage);
    auto& ailments = *agent.host_status.mutable_ailments();
    const auto is_cured = [&](const Ailment& ailment) {
      return stage == RepairReport::PASSED &&
             std::count(order.cures().begin(), order.cures().end(), ailment.id()) > 0;
    };
    ailments.erase(std::remove_if(ailments.begin(), ailments.end(), is_cured), ailments.end());
    agent.report_status();
    settle();
  }
  void pass(int host = 0) { answer(host, RepairReport::PASSED); }
  void flunk(int host = 0) { answer(host, RepairReport::FAILED); }

  /// Each order once.
  Words hooks_run(int host = 0) {
    Words hooks;
    uint64_t last = 0;
    for (const proto::RepairOrder& order : agents[host].repair_orders) {
      EXPECT_GE(order.id(), last);
      if (std::exchange(last, order.id()) != order.id()) hooks.push_back(order.hook());
    }
    return hooks;
  }

  proto::Response command(RepairCommand::Action action, const Words& hosts = {}, uint32_t uid = 0,
                          uint32_t at_once = 0, bool dry_run = false) {
    proto::Request request;
    RepairCommand& order = *request.mutable_repair();
    order.set_action(action);
    order.set_hook("upgrade");
    order.set_at_once(at_once);
    order.set_dry_run(dry_run);
    for (const std::string& host : hosts) order.add_targets()->set_host(host);
    return ask(request, uid);
  }

  /// Of all entries, by host.
  std::string stages() {
    Words words;
    const proto::Response response = command(RepairCommand::LOOK, {}, 1);
    for (const proto::RepairView& view : response.repairs().targets()) words.push_back(view.stage());
    return join(words, " ");
  }

  void bounce() {
    settle();
    restart();
    settle();
  }
  RepairCounts counts() { return count_repairs(service->state(now), 0); }

 private:
  uint64_t last_ailment_ = 0;
};

TEST(Repair, EvictsResetsAndReturnsAGpuThroughARestartAtEveryStage) {
  Ward ward(1, 2);
  const uint64_t job = ward.submit(job_of(1000, 600));
  ward.agents[0].busy = true;
  ward.xid48();
  ward.bounce();
  EXPECT_EQ(ward.stages(), "draining");
  EXPECT_EQ(ward.hooks_run(), Words{});
  ward.agents[0].busy = false;
  ward.bounce();
  EXPECT_EQ(ward.show(job).stints().rbegin()->gpus(0), "GPU-host0-1");
  ward.bounce();
  EXPECT_EQ(ward.stages(), "hook");
  EXPECT_GT(ward.agents[0].repair_orders.size(), 1);
  EXPECT_EQ(ward.agents[0].repair_orders.back().gpu(), "GPU-host0-0");
  ward.answer(0, RepairReport::BURN_IN);
  ward.bounce();
  EXPECT_EQ(ward.stages(), "burn-in");
  const uint64_t next = ward.submit(job_of(1000));
  ward.order(HostOrder::UNCORDON, "host0", 0);
  EXPECT_EQ(ward.host_state("host0"), proto::HOST_REPAIRING);
  EXPECT_EQ(ward.state_of(next), "pending");
  ward.pass();
  ward.bounce();
  EXPECT_EQ(ward.state_of(next), "running");
  EXPECT_EQ(ward.host_state("host0"), proto::HOST_READY);
  EXPECT_EQ(ward.hooks_run(), Words{"reset"});
  EXPECT_EQ(ward.counts().repairs, 1);
  EXPECT_EQ(ward.counts().by_person, 0);
  EXPECT_EQ(count_repairs(ward.service->state(ward.now), ward.now.wall + 1).repairs, 0);

  proto::Request report;
  report.mutable_activity();
  ward.run_for(10);
  EXPECT_EQ(ward.ask(report).activity().repairs(), 1);
  report.mutable_activity()->set_since(ward.now.wall - 5);
  EXPECT_EQ(ward.ask(report).activity().repairs(), 0);
  EXPECT_EQ(count_repairs(ward.service->state(ward.now), 0, ward.now.wall - 1000).repairs, 0);
}

TEST(Repair, WaitsForAWindowLongerThanItsTimeoutAndEndsNoOperatorsDrain) {
  Ward ward(1, 1);
  ward.submit(job_of(20000, 7200));
  ward.ail(0, "nvlink", Ailment::DRAIN, 0);
  ward.order(HostOrder::DRAIN, "host0");
  ward.run_for(7190);
  EXPECT_EQ(ward.stages(), "draining");
  ward.run_for(20);
  ward.pass();
  EXPECT_EQ(ward.stages(), "in-service");
  EXPECT_EQ(ward.host_state("host0"), proto::HOST_DRAINED);
}

TEST(Repair, EscalatesToARebootOfAnEmptyHostAndThenToAPerson) {
  Ward ward(1, 2);
  ward.xid48();
  const uint64_t job = ward.submit(job_of(1000, 60));
  ward.flunk();
  ward.run_for(50);
  EXPECT_EQ(ward.hooks_run(), Words{"reset"});
  ward.run_for(20);
  EXPECT_EQ(ward.state_of(job), "stored");
  ward.flunk();
  ward.pass();
  ward.bounce();
  EXPECT_EQ(ward.hooks_run(), (Words{"reset", "reboot", "ticket"}));
  EXPECT_EQ(ward.stages(), "needs-person");
  EXPECT_EQ(ward.state_of(job), "running");
  EXPECT_EQ(ward.counts().by_person, 1);

  EXPECT_TRUE(contains(refusal_of(ward.command(RepairCommand::CLEAR, {"host0"}, 1)), "only an operator"));
  ward.command(RepairCommand::CLEAR, {"host0"});
  ward.pass();
  EXPECT_EQ(ward.host_state("host0"), proto::HOST_READY);
  EXPECT_EQ(ward.counts().repairs, 1);
  EXPECT_TRUE(contains(refusal_of(ward.command(RepairCommand::RETRY, {"host0"})), "nothing to retry"));
}

TEST(Repair, SkipsHooksThatTheHostLacks) {
  Ward only_reboot(1, 1, {"reboot"});
  only_reboot.xid48();
  EXPECT_EQ(only_reboot.hooks_run(), Words{"reboot"});
}

TEST(Repair, WithNoHookABadGpuStaysOutEvenIfItsAgentForgets) {
  Ward ward(1, 1, {});
  ward.xid48();
  ward.agents[0].host_status.clear_ailments();
  ward.bounce();
  EXPECT_EQ(ward.stages(), "needs-person");
  EXPECT_EQ(ward.state_of(ward.submit(job_of(10))), "pending");
}

TEST(Repair, AHostThatNeverComesBackIsLeftToAPerson) {
  Ward ward(2, 1);
  ward.ail(1, "xid-79", Ailment::EVICT, 0, true);
  ward.power_off(ward.agents[1]);
  ward.run_for(3590);
  EXPECT_EQ(ward.stages(), "hook");
  ward.run_for(20);
  EXPECT_EQ(ward.stages(), "needs-person");
  ward.power_on(ward.agents[1]);
  ward.settle();
  ward.pass(1);
  ward.command(RepairCommand::RETRY, {"host1"});
  ward.pass(1);
  EXPECT_EQ(ward.hooks_run(1), (Words{"reboot", "ticket", "reboot"}));
  EXPECT_EQ(ward.host_state("host1"), proto::HOST_READY);
}

TEST(Repair, AnAilmentThatComesDuringARepairIsRepairedToo) {
  Ward ward(1, 1);
  ward.xid48();
  ward.ail(0, "nvlink", Ailment::DRAIN, 0);
  ward.pass();
  EXPECT_EQ(ward.stages(), "hook");
  ward.pass();
  EXPECT_EQ(ward.stages(), "in-service");
  EXPECT_TRUE(ward.agents[0].host_status.ailments().empty());
}

TEST(Repair, AGpuThatKeepsFailingStaysOutAndOldRepairsAreForgiven) {
  Ward ward(1, 1);
  for (int round = 0; round < 6; ++round) {
    if (round == 3) ward.run_for(86401);
    ward.xid48();
    ward.pass();
    EXPECT_EQ(ward.stages(), "in-service");
    ward.run_for(1);
  }
  ward.bounce();
  ward.xid48();
  const proto::RepairView view = ward.command(RepairCommand::LOOK).repairs().targets(0);
  EXPECT_EQ(view.stage(), "needs-person");
  EXPECT_TRUE(contains(view.reason(), "keeps failing"));
  EXPECT_GT(view.history_size(), 20);
  EXPECT_EQ(ward.counts().repairs, 7);
}

TEST(Repair, NoHookRunsUnderAnOutsider) {
  Ward ward(1, 1);
  ward.agents[0].host_status.add_outsiders()->set_gpu("GPU-host0-0");
  ward.xid48();
  ward.run_for(3601);
  EXPECT_EQ(ward.hooks_run(), Words{"ticket"});
}

TEST(RepairLimit, ABadCheckTakesOutOneHostAndADeadGpuGoesOutAnyway) {
  Ward ward(3, 2);
  for (int host = 0; host < 3; ++host) ward.fail_check(host);
  ward.flunk(0);
  ward.run_for(10);
  EXPECT_EQ(ward.stages(), "needs-person queued queued");
  ward.ail(1, "xid-79", Ailment::EVICT, 0, true);
  Words states;
  for (int job = 0; job < 4; ++job) states.push_back(ward.state_of(ward.submit(job_of(100))));
  EXPECT_EQ(states, (Words{"running", "running", "running", "pending"}));
  EXPECT_EQ(ward.hooks_run(1), Words{});

  ward.agents[2].host_status.clear_ailments();
  ward.agents[2].report_status();
  ward.pass(0);
  ward.command(RepairCommand::CLEAR, {"host0"});
  ward.pass(0);
  ward.run_for(3);
  EXPECT_EQ(ward.stages(), "in-service hook in-service");
}

TEST(RepairLimit, LinksThatAllLookBadLeaveTheOtherHostsInService) {
  Ward ward(3, 1);
  for (int host = 0; host < 3; ++host) ward.ail(host, "nvlink", Ailment::DRAIN, 0);
  EXPECT_EQ(ward.stages(), "hook queued queued");
  for (int job = 0; job < 2; ++job) EXPECT_EQ(ward.state_of(ward.submit(job_of(1000, 600))), "running");
}

TEST(Repair, ACheckThatAsksForATicketGetsNoResetOrReboot) {
  Ward ward(2, 1);
  Ailment& ailment = *ward.agents[0].host_status.add_ailments();
  ailment.set_id(1);
  ailment.set_source("check:fan");
  ailment.set_action(Ailment::DRAIN);
  ailment.set_whole_host(true);
  ailment.set_remedy("ticket");
  ward.agents[0].report_status();
  ward.settle();
  EXPECT_EQ(ward.stages(), "needs-person");
  EXPECT_EQ(ward.hooks_run(), Words{"ticket"});
}

TEST(RepairLimit, GpusThatAllWaitForARebootTakeTurns) {
  Ward ward(2, 2);
  for (int host = 0; host < 2; ++host) ward.ail(host, "nvlink", Ailment::DRAIN, 0);
  for (int host = 0; host < 2; ++host) ward.flunk(host);
  EXPECT_EQ(ward.stages(), "hook queued");
  ward.pass(0);
  EXPECT_EQ(ward.stages(), "in-service hook");
}

TEST(Rolling, TakesAFewAtATimeThroughRestartsAndJobsPreferThoseThatAreDone) {
  Ward ward(4, 1);
  const Words hosts{"host3", "host2", "host1", "host0"};
  ward.command(RepairCommand::ROLL, hosts, 0, 1);
  ward.bounce();
  EXPECT_EQ(ward.stages(), "queued queued queued hook");
  ward.pass(3);
  EXPECT_EQ(ward.show(ward.submit(job_of(100))).host(), "host3");
  EXPECT_TRUE(contains(refusal_of(ward.command(RepairCommand::ROLL, {"host0"})), "under way"));
  ward.command(RepairCommand::ROLL, hosts, 0, 2);
  EXPECT_EQ(ward.stages(), "queued hook hook done");
  for (const int host : {2, 1, 0}) ward.pass(host);
  EXPECT_EQ(ward.stages(), "done done done done");
  for (int host = 0; host < 4; ++host) EXPECT_EQ(ward.hooks_run(host), Words{"upgrade"});
  EXPECT_EQ(ward.counts().repairs, 0);
}

TEST(Rolling, StopsAtAFailureIsTakenUpAgainAndCanBeCalledOff) {
  Ward ward(3, 1);
  proto::JobSpec pinned = job_of(1000, 600);
  pinned.set_host("host2");
  ward.submit(pinned);
  const Words hosts{"host0", "host1", "host2"};
  ward.command(RepairCommand::ROLL, hosts, 0, 2);
  ward.pass(0);
  EXPECT_EQ(ward.stages(), "done hook draining");
  ward.flunk(1);
  ward.pass(1);
  ward.bounce();
  EXPECT_EQ(ward.stages(), "done needs-person skipped");
  EXPECT_EQ(ward.host_state("host2"), proto::HOST_READY);
  ward.command(RepairCommand::ROLL, hosts);
  EXPECT_EQ(ward.stages(), "done hook draining");
  ward.command(RepairCommand::STOP_ROLLING);
  ward.pass(1);
  EXPECT_EQ(ward.stages(), "done done skipped");
}

TEST(Rolling, WarnsOfJobsThatAreStoredOrThatItWillStore) {
  Ward ward(2, 2);
  const uint64_t stored = ward.submit(job_of(1000));
  ward.ask(suspend_request(stored, proto::STATE_STORED));
  ward.submit(job_of(1000));
  const auto notes = [&](const Words& hosts) {
    return join(ward.command(RepairCommand::ROLL, hosts, 0, 0, true).repairs().notes(), "\n");
  };
  EXPECT_TRUE(
      contains(notes({"host0", "host1"}), "job 1 of u1: it is stored, and its image needs driver 580.1"));
  EXPECT_TRUE(contains(notes({"host0", "host1"}), "job 2 of u1: this drain stores it"));
  EXPECT_EQ(notes({"host0"}), "");
  EXPECT_EQ(ward.stages(), "");
}

}  // namespace
}  // namespace gpurota::leader
