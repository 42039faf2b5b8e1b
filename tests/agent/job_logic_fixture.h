#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/logic/job_logic.h"
#include "tests/support/testing.h"

namespace gpurota::test {

using agent::Outcome;
using Kind = ckpt::Setback::Kind;
using namespace proto;

/// One job on a host that can do everything, under a clock that the test turns.
class JobLogic : public ::testing::Test {
 protected:
  JobLogic() {
    facts.host = "host3";
    facts.abilities.set_park(true);
    facts.abilities.set_store(true);
    facts.abilities.set_move(true);
    facts.confinement.set_cgroup("/cgroup");
    facts.confinement.set_namespaces(true);
    facts.confinement.set_device_filter(true);
    order.set_job(41);
  }

  void ask(Goal goal) {
    order.set_revision(order.revision() + 1);
    order.set_goal(goal);
    order.set_reason("as asked");
    ASSERT_TRUE(agent::accept_assignment(job, order));
  }

  void grant(const std::string& gpu, double window_s = 0) {
    order.set_incarnation(order.incarnation() + 1);
    order.clear_gpus();
    order.add_gpus(gpu);
    order.set_window_s(window_s);
    ask(GOAL_RUN);
  }

  void pass(double seconds) {
    now.unix_time += seconds;
    now.monotonic += Seconds(seconds);
  }

  /// The next step, with inspections done on the way.
  Step next() {
    wake = agent::plan(job, facts, now);
    if (job.step() != STEP_INSPECT) return job.step();
    finish();
    return next();
  }

  void finish(Outcome outcome = {}) {
    outcome.at = now;
    if (job.step() == STEP_PARK) {
      outcome.parked.add_gpus()->set_gpu(job.gpus(0));
      outcome.parked.add_processes(2);
    }
    if (job.step() == STEP_FETCH) {
      outcome.parked.add_gpus()->set_gpu("far");
      outcome.parked.add_processes(2);
    }
    if (job.step() == STEP_REAP) facts.processes_gone = false;
    agent::finish_step(job, outcome, facts, now);
  }

  void expect_steps(const std::vector<Step>& steps) {
    for (const Step step : steps) {
      ASSERT_EQ(Step_Name(next()), Step_Name(step));
      finish();
    }
    ASSERT_EQ(Step_Name(next()), "STEP_NONE");
  }

  void fail_step(Step step, Kind kind, Outcome outcome = {}) {
    ASSERT_EQ(Step_Name(next()), Step_Name(step));
    outcome.setback = ckpt::Setback(kind, "it broke");
    finish(std::move(outcome));
  }

  void start(double window_s = 0) {
    grant("a", window_s);
    expect_steps({STEP_LAUNCH});
  }

  void start_and_store() {
    start();
    ask(GOAL_STORE);
    expect_steps({STEP_PARK, STEP_DUMP, STEP_REAP});
  }

  [[nodiscard]] const JobReport& status() const { return job.status(); }
  [[nodiscard]] const Stint& last_stint() const { return *status().stints().rbegin(); }

  JobRecord job;
  Assignment order;
  agent::Facts facts;
  agent::Now now{1e9, Seconds(100)};
  std::optional<Seconds> wake;
};

}  // namespace gpurota::test
