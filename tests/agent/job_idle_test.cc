#include "agent/logic/job_idle.h"

#include "tests/support/testing.h"

namespace gpurota::test {
namespace {

using namespace proto;

/// An interactive job with an idle time of a minute, at the start of a window of an hour.
class JobIdle : public ::testing::Test {
 protected:
  JobIdle() {
    facts.abilities.set_park(true);
    facts.abilities.set_store(true);
    facts.confinement.set_cgroup("/cgroup");
    facts.confinement.set_namespaces(true);
    order.mutable_spec()->set_job_class(CLASS_INTERACTIVE);
    order.mutable_spec()->set_idle_s(60);
    order.add_gpus("GPU-a");
    order.set_window_s(3600);
    ask(GOAL_RUN);
    settle();
  }

  void ask(Goal goal) {
    order.set_revision(order.revision() + 1);
    order.set_goal(goal);
    if (goal == GOAL_RUN) order.set_incarnation(order.incarnation() + 1);
    agent::accept_assignment(job, order);
  }

  Step next() {
    agent::plan(job, facts, now);
    agent::plan_idleness(job, seen, facts);
    return job.step();
  }

  void settle() {
    while (next() != STEP_NONE) {
      agent::Outcome outcome{.at = now};
      if (job.step() == STEP_PARK) outcome.parked.add_gpus()->set_gpu("GPU-a");
      if (job.step() == STEP_UNPARK) seen.quiet = {};
      agent::finish_step(job, outcome, facts, now);
    }
  }

  void fall_idle() {
    seen = {.quiet = Seconds(62), .call_waits = false};
    settle();
  }

  agent::Facts facts;
  agent::Now now{1e9, Seconds(100)};
  agent::GpuUseSeen seen;
  Assignment order;
  JobRecord job;
};

TEST_F(JobIdle, ItIsParkedInsideItsWindowOnceItHasBeenQuietForLongEnough) {
  seen.quiet = Seconds(60);
  EXPECT_EQ(next(), STEP_NONE) << "its last launches may not have been seen";
  fall_idle();
  EXPECT_EQ(job.status().state(), STATE_PARKED);
  EXPECT_TRUE(job.status().idle());
  EXPECT_FALSE(job.status().holds_gpus());
  EXPECT_EQ(job.status().stints(0).ended_by(), ENDED_BY_PARK);
  EXPECT_EQ(job.status().reason(), "it used no GPU for 1m");
}

TEST_F(JobIdle, NoOtherJobIsParkedForIdleness) {
  seen.quiet = Seconds(1e6);
  const JobRecord running = job;
  const auto stays = [&](const auto& change) {
    job = running;
    change();
    return next() == STEP_NONE;
  };
  EXPECT_FALSE(stays([] {}));
  EXPECT_TRUE(stays([&] { job.mutable_assignment()->mutable_spec()->set_job_class(CLASS_DEBUG); }));
  EXPECT_TRUE(stays([&] { job.mutable_assignment()->mutable_spec()->set_idle_s(0); }));
  EXPECT_TRUE(stays([&] { job.mutable_status()->set_state(STATE_PAUSED); }));
  EXPECT_TRUE(stays([&] { job.mutable_status()->add_obstacles()->set_rung(STATE_PARKED); }));
  EXPECT_TRUE(stays([&] { facts.abilities.set_park(false); }));
}

TEST_F(JobIdle, AFailedParkCostsItNothing) {
  seen.quiet = Seconds(62);
  ASSERT_EQ(next(), STEP_PARK);
  agent::finish_step(job, {.setback = ckpt::Setback(fail("it is not idle"))}, facts, now);
  seen.quiet = {};
  EXPECT_EQ(next(), STEP_NONE);
  EXPECT_EQ(job.status().state(), STATE_RUNNING);
  EXPECT_FALSE(job.status().has_refusal());
  EXPECT_FALSE(job.idling());
}

TEST_F(JobIdle, AStoreKeepsWhetherACallWasWaiting) {
  for (const bool call_waits : {false, true}) {
    fall_idle();
    seen.call_waits = call_waits;
    ask(GOAL_STORE);
    settle();
    seen.call_waits.reset();
    settle();
    EXPECT_EQ(job.status().state(), STATE_STORED);
    EXPECT_EQ(job.status().idle(), !call_waits);
    ask(GOAL_RUN);
    settle();
    EXPECT_FALSE(job.status().idle());
  }
}

TEST_F(JobIdle, NoImageOfAParkedOneStaysCurrent) {
  fall_idle();
  ask(GOAL_CHECKPOINT);
  settle();
  EXPECT_NE(job.image(), 0);
  EXPECT_FALSE(job.image_is_current());
  ask(GOAL_STORE);
  EXPECT_EQ(next(), STEP_DUMP);
}

}  // namespace
}  // namespace gpurota::test
