#include "ckpt/call_off.h"
#include "tests/agent/job_logic_fixture.h"

namespace gpurota::test {
namespace {

TEST_F(JobLogic, AWindowCountsFromWhenTheJobCanRunAndIgnoresClockSteps) {
  grant("a", 60);
  ASSERT_EQ(next(), STEP_LAUNCH);
  pass(30);
  finish();
  pass(59);
  now.unix_time += 86400;
  ask(GOAL_YIELD);
  expect_steps({});
  EXPECT_EQ(status().refusal().retry_after_s(), 1);
  pass(1);
  ask(GOAL_YIELD);
  expect_steps({STEP_PARK});
  EXPECT_FALSE(status().has_refusal());
  EXPECT_EQ(last_stint().ran_s(), 60);
  EXPECT_EQ(last_stint().held_s(), 90);
}

TEST_F(JobLogic, AStaleAssignmentChangesNothing) {
  start();
  order.set_goal(GOAL_CANCEL);
  EXPECT_FALSE(agent::accept_assignment(job, order));
  expect_steps({});
}

TEST_F(JobLogic, AYieldThatOvertakesAStartWaitsForTheWindowLikeAnyOther) {
  grant("a", 60);
  ASSERT_EQ(next(), STEP_LAUNCH);
  ask(GOAL_YIELD);
  finish();
  expect_steps({});
  EXPECT_EQ(status().state(), STATE_RUNNING);
  EXPECT_TRUE(contains(status().refusal().message(), "protected"));
}

TEST_F(JobLogic, AGrantThatIsOvertakenBeforeItIsSeenIsGivenBack) {
  grant("a");
  ask(GOAL_PARK);
  expect_steps({});
  EXPECT_EQ(status().incarnation(), 1U);
  EXPECT_FALSE(status().holds_gpus());
  EXPECT_EQ(status().settled_revision(), 2U);
}

TEST_F(JobLogic, TheGpusAreHandedOverBeforeAStoreIsDone) {
  start();
  ask(GOAL_STORE);
  ASSERT_EQ(next(), STEP_PARK);
  finish();
  ASSERT_EQ(next(), STEP_DUMP);
  EXPECT_FALSE(status().holds_gpus());
  EXPECT_LT(status().settled_revision(), order.revision());
  expect_steps({STEP_DUMP, STEP_REAP});
  EXPECT_EQ(last_stint().ended_by(), ENDED_BY_STORE);
}

TEST_F(JobLogic, APreemptedJobIsRequeuedOnlyAfterThreeFailedParks) {
  start(1);
  pass(1);
  ask(GOAL_YIELD);
  for (int i = 0; i < 3; ++i) {
    pass(1);
    fail_step(STEP_PARK, Kind::kPassing);
  }
  expect_steps({STEP_WARN});
  pass(299);
  expect_steps({});
  EXPECT_EQ(wake, now.monotonic + Seconds(1));
  facts.processes_gone = true;
  ASSERT_EQ(next(), STEP_REAP);
  finish({.exit_code = 0});
  EXPECT_EQ(status().state(), STATE_PENDING);
  EXPECT_EQ(last_stint().reason(), "as asked; it could not be parked: it broke");
}

TEST_F(JobLogic, AParkWaitsForHostMemoryWhileOtherJobsCanBeStored) {
  start();
  facts.memory_coming = true;
  ask(GOAL_YIELD);
  for (int i = 0; i < 10; ++i, pass(1)) fail_step(STEP_PARK, Kind::kShortOfMemory);
  expect_steps({STEP_PARK});
}

TEST_F(JobLogic, AnUnallocatedJobGetsThirtySecondsOfGraceAtMost) {
  order.mutable_spec()->set_on_preempt(ON_PREEMPT_REQUEUE);
  start();
  ask(GOAL_YIELD);
  expect_steps({STEP_WARN});
  pass(29);
  expect_steps({});
  pass(1);
  expect_steps({STEP_REAP});
}

TEST_F(JobLogic, TheLeaderCanTakeBackAGracePeriodThatHasBegun) {
  start();
  ask(GOAL_CANCEL);
  expect_steps({STEP_WARN});
  order.mutable_spec()->set_grace_s(0);
  ask(GOAL_CANCEL);
  expect_steps({STEP_REAP});
  EXPECT_EQ(status().state(), STATE_CANCELLED);
}

TEST_F(JobLogic, AJobThatEndedBeforeItsWarningIsNotRunAgain) {
  order.mutable_spec()->set_on_preempt(ON_PREEMPT_REQUEUE);
  start();
  ask(GOAL_YIELD);
  ASSERT_EQ(next(), STEP_WARN);
  finish({.exit_code = 0});
  facts.processes_gone = true;
  ASSERT_EQ(next(), STEP_REAP);
  finish({.exit_code = 0});
  EXPECT_EQ(status().state(), STATE_COMPLETED);
}

TEST_F(JobLogic, TheTimeLimitCutsALongGracePeriodShort) {
  order.mutable_spec()->set_on_preempt(ON_PREEMPT_REQUEUE);
  order.mutable_spec()->set_time_limit_s(10);
  start(1);
  pass(1);
  ask(GOAL_YIELD);
  expect_steps({STEP_WARN});
  pass(9);
  expect_steps({});
  pass(30);
  expect_steps({STEP_REAP});
  EXPECT_EQ(status().state(), STATE_TIMEOUT);
}

TEST_F(JobLogic, ARestoredJobThatCannotBeUnparkedIsDumpedAfreshBeforeItIsKilled) {
  start_and_store();
  grant("a");
  ASSERT_EQ(next(), STEP_RESTORE);
  finish();
  fail_step(STEP_UNPARK, Kind::kPassing);
  ask(GOAL_STORE);
  expect_steps({STEP_DUMP, STEP_REAP});
}

TEST_F(JobLogic, ACancelDuringAGracePeriodWins) {
  order.mutable_spec()->set_on_preempt(ON_PREEMPT_REQUEUE);
  start();
  ask(GOAL_YIELD);
  expect_steps({STEP_WARN});
  ask(GOAL_CANCEL);
  expect_steps({});
  pass(30);
  expect_steps({STEP_REAP});
  EXPECT_EQ(status().exit_code(), 130);
}

TEST_F(JobLogic, AJobWhoseLaunchEndsBeforeItsCancelTakesHoldGetsItsWarning) {
  grant("a");
  ASSERT_EQ(next(), STEP_LAUNCH);
  ask(GOAL_CANCEL);
  expect_steps({STEP_LAUNCH, STEP_WARN});
  pass(30);
  expect_steps({STEP_REAP});
  EXPECT_EQ(status().state(), STATE_CANCELLED);
  EXPECT_EQ(last_stint().ended_by(), ENDED_BY_CANCEL);
}

TEST_F(JobLogic, ALaunchThatIsCalledOffEndsAsACancelWithNoStint) {
  grant("a");
  ASSERT_EQ(next(), STEP_LAUNCH);
  ask(GOAL_CANCEL);
  finish({.setback = ckpt::called_off()});
  expect_steps({STEP_REAP});
  EXPECT_EQ(status().state(), STATE_CANCELLED);
  EXPECT_EQ(status().exit_code(), 130);
  EXPECT_EQ(status().stints_size(), 0);
  EXPECT_FALSE(status().holds_gpus());
  EXPECT_EQ(status().settled_revision(), order.revision());
  EXPECT_FALSE(status().has_refusal());
}

TEST_F(JobLogic, AJobThatIsCancelledDuringItsRestoreNeverReturnsToItsGpus) {
  start_and_store();
  grant("a");
  ASSERT_EQ(next(), STEP_RESTORE);
  ask(GOAL_CANCEL);
  const JobRecord restoring = job;
  for (const bool called_off : {false, true}) {
    SCOPED_TRACE(called_off ? "the restore is called off" : "the restore ends first");
    job = restoring;
    finish({.setback = called_off ? ckpt::Attempt(ckpt::called_off()) : std::nullopt});
    expect_steps({STEP_REAP});
    EXPECT_EQ(status().state(), STATE_CANCELLED);
    EXPECT_EQ(status().stints_size(), 1);
    EXPECT_EQ(status().images_size(), 0);
    EXPECT_FALSE(status().holds_gpus());
    EXPECT_EQ(status().settled_revision(), order.revision());
    EXPECT_FALSE(status().has_refusal());
  }
}

TEST_F(JobLogic, TheTimeLimitCountsEveryStintAndNotTheTimeBetween) {
  order.mutable_spec()->set_time_limit_s(100);
  start();
  pass(70);
  ask(GOAL_PARK);
  expect_steps({STEP_PARK});
  pass(1000);
  grant("a", 3600);
  expect_steps({STEP_UNPARK});
  pass(29);
  expect_steps({});
  EXPECT_EQ(wake, now.monotonic + Seconds(1));
  pass(1);
  expect_steps({STEP_WARN});
  pass(30);
  expect_steps({STEP_REAP});
  EXPECT_EQ(status().exit_code(), 124);
}

TEST_F(JobLogic, AnUnprovenMoveComesAfterAnImageAndIsGivenUpAfterTwoFailures) {
  start();
  ask(GOAL_PARK);
  expect_steps({STEP_PARK});
  for (int i = 0; i < 2; ++i) {
    EXPECT_FALSE(status().bound_to_gpus());
    grant("b");
    ASSERT_EQ(next(), STEP_DUMP);
    finish();
    fail_step(STEP_UNPARK, Kind::kPassing, {.thawed = true, .move_refused = true});
    expect_steps({});
  }
  EXPECT_TRUE(status().bound_to_gpus());
  grant("b");
  expect_steps({});
  EXPECT_TRUE(contains(status().refusal().message(), "only on the GPUs that it left"));
  grant("a");
  expect_steps({STEP_UNPARK});
}

TEST_F(JobLogic, AnImageOfTheJobAsItLastRanIsNeverGivenUp) {
  start_and_store();
  grant("a");
  fail_step(STEP_RESTORE, Kind::kLasting);
  expect_steps({});
  EXPECT_EQ(status().state(), STATE_STORED);
  EXPECT_TRUE(status().refusal().needs_owner());
}

TEST_F(JobLogic, AfterAFaultAnOlderImageIsTriedBeforeAFreshStart) {
  start_and_store();
  grant("a");
  expect_steps({STEP_RESTORE, STEP_UNPARK});
  facts.processes_gone = true;
  expect_steps({STEP_REAP});
  EXPECT_EQ(status().state(), STATE_STORED);
  EXPECT_EQ(last_stint().ended_by(), ENDED_BY_FAULT);
  grant("a");
  fail_step(STEP_RESTORE, Kind::kLasting);
  expect_steps({});
  EXPECT_EQ(status().state(), STATE_PENDING);
}

TEST_F(JobLogic, AFailedDumpKeepsTheLastImageAndUsesANewNumber) {
  start_and_store();
  grant("a");
  expect_steps({STEP_RESTORE, STEP_UNPARK});
  ask(GOAL_STORE);
  ASSERT_EQ(next(), STEP_PARK);
  finish();
  fail_step(STEP_DUMP, Kind::kLasting);
  expect_steps({});
  EXPECT_EQ(status().refusal().message(), "job 41 cannot be stored: it broke; it stays parked on host3");
  EXPECT_EQ(job.image(), 1U);
  ask(GOAL_STORE);
  expect_steps({STEP_DUMP, STEP_REAP});
  EXPECT_EQ(job.image(), 3U);
}

TEST_F(JobLogic, ARestartOfTheHostEndsAStintWhenItWasLastSaved) {
  start();
  job.mutable_saved()->set_unix_s(now.unix_time + 40);
  job.mutable_saved()->set_monotonic_s(now.monotonic.count() + 40);
  agent::recover_from_reboot(job, {}, facts);
  EXPECT_EQ(status().state(), STATE_PENDING);
  EXPECT_EQ(last_stint().held_s(), 40);
  EXPECT_FALSE(status().holds_gpus());
}

TEST_F(JobLogic, StintsThatTheLedgerHasAreDropped) {
  start();
  for (int i = 0; i < 5; ++i) {
    ask(GOAL_YIELD);
    expect_steps({STEP_PARK});
    order.set_recorded_incarnation(order.incarnation());
    grant("a");
    expect_steps({STEP_UNPARK});
  }
  EXPECT_EQ(status().stints_size(), 2);
}

}  // namespace
}  // namespace gpurota::test
