#include "agent/logic/job_images.h"

#include "agent/storage/image_census.h"
#include "tests/agent/job_logic_fixture.h"

namespace gpurota::test {
namespace {

using Numbers = std::vector<uint64_t>;

class JobImages : public JobLogic {
 protected:
  void checkpoint() {
    ask(GOAL_CHECKPOINT);
    expect_steps({STEP_PARK, STEP_DUMP, STEP_UNPARK});
  }

  void share(uint64_t number) { agent::note_shared(job, number, facts.tier = "t", "d"); }

  void visit_with(const Numbers& numbers) {
    order.set_visit(3);
    for (const uint64_t number : numbers) {
      ImageInfo& image = *order.add_images();
      image.set_number(number);
      image.set_tier(facts.tier = "t");
      image.set_digest("d");
      image.set_current(number == numbers[0]);
    }
    grant("a");
  }

  void find_damage(Step step) {
    ASSERT_EQ(Step_Name(next()), Step_Name(step));
    finish({.setback = ckpt::Setback::damaged("a bit flipped")});
  }

  void lose_processes() {
    facts.processes_gone = true;
    expect_steps({STEP_REAP});
  }

  void fail_restore(const ckpt::Setback& setback) {
    grant("a");
    ASSERT_EQ(Step_Name(next()), "STEP_RESTORE");
    finish({.setback = setback});
  }

  [[nodiscard]] Numbers numbers() const {
    Numbers all;
    for (const ImageInfo& image : status().images()) all.push_back(image.number());
    return all;
  }

  [[nodiscard]] bool settled() const { return status().settled_revision() == order.revision(); }
};

TEST_F(JobImages, ACheckpointStaysInItsStintAndIsNeverCurrent) {
  start(60);
  checkpoint();
  EXPECT_TRUE(settled());
  EXPECT_FALSE(status().has_refusal());
  EXPECT_EQ(status().stints_size(), 1);
  EXPECT_EQ(status().state(), STATE_RUNNING);
  EXPECT_FALSE(status().images(0).current());
}

TEST_F(JobImages, AJobWhoseCheckpointFailsReturnsToItsGpusAndKeepsItsLastImage) {
  start();
  checkpoint();
  ask(GOAL_CHECKPOINT);
  ASSERT_EQ(next(), STEP_PARK);
  finish();
  fail_step(STEP_DUMP, Kind::kPassing);
  expect_steps({STEP_UNPARK});
  EXPECT_TRUE(contains(status().refusal().message(), "it broke; it stays running"));
  EXPECT_EQ(numbers(), Numbers{1});
}

TEST_F(JobImages, ACancelWaitsUntilACheckpointHasThawedTheJob) {
  start();
  ask(GOAL_CHECKPOINT);
  ASSERT_EQ(next(), STEP_PARK);
  ask(GOAL_CANCEL);
  expect_steps({STEP_PARK, STEP_DUMP, STEP_UNPARK, STEP_WARN});
}

TEST_F(JobImages, TheGapBetweenCheckpointsCountsFromTheEndOfTheLast) {
  order.mutable_spec()->set_checkpoint_every_s(10);
  start();
  pass(10);
  ASSERT_EQ(next(), STEP_PARK);
  pass(30);
  expect_steps({STEP_PARK, STEP_DUMP, STEP_UNPARK});
  pass(9);
  expect_steps({});
  pass(1);
  EXPECT_EQ(next(), STEP_PARK);
}

TEST_F(JobImages, TwoSharedImagesOutliveLaterOnesThatAreNotSharedYet) {
  start();
  for (uint64_t number = 1; number <= 6; ++number) {
    checkpoint();
    if (number <= 3) share(number);
  }
  EXPECT_EQ(numbers(), (Numbers{6, 5, 3, 2}));
  EXPECT_FALSE(status().images(2).local());
  share(6);
  expect_steps({});
  EXPECT_EQ(numbers(), (Numbers{6, 5, 3}));
}

TEST_F(JobImages, DamageLeadsToTheSharedCopyThenThePreviousImageThenAFreshStart) {
  start();
  checkpoint();
  ask(GOAL_STORE);
  expect_steps({STEP_PARK, STEP_DUMP, STEP_REAP});
  share(2);
  grant("a");
  find_damage(STEP_RESTORE);
  find_damage(STEP_FETCH);
  EXPECT_EQ(numbers(), Numbers{1});
  find_damage(STEP_RESTORE);
  expect_steps({});
  EXPECT_EQ(status().state(), STATE_PENDING);
  EXPECT_FALSE(status().holds_gpus());
  EXPECT_TRUE(contains(status().reason(), "image 1 is damaged: a bit flipped"));
}

TEST_F(JobImages, AnImageThatWasDamagedBeforeItWasSharedIsFetchedOnlyOnce) {
  visit_with({2, 1});
  ASSERT_EQ(next(), STEP_FETCH);
  finish();
  find_damage(STEP_RESTORE);
  EXPECT_EQ(job.image(), 1);
}

TEST_F(JobImages, AVisitGoesOnFromItsImageAndNumbersItsOwnAboveAnyOfTheLastHosts) {
  visit_with({7});
  expect_steps({STEP_FETCH, STEP_RESTORE, STEP_UNPARK});
  EXPECT_EQ(status().starts(), 0);
  EXPECT_EQ(status().visit(), 3);
  checkpoint();
  EXPECT_EQ(numbers(), (Numbers{3'000'001, 7}));
}

TEST_F(JobImages, AHostThatCannotMoveAVisitorSendsItAwayWithItsImage) {
  facts.abilities.set_move(false);
  visit_with({7});
  expect_steps({STEP_FETCH});
  EXPECT_TRUE(status().refusal().wrong_host());
  EXPECT_FALSE(status().holds_gpus());
  EXPECT_FALSE(status().bound_to_gpus());
  EXPECT_TRUE(status().images(0).current());
}

TEST_F(JobImages, AnEvacuationRespectsTheWindowOrRecordsItsCut) {
  start(60);
  pass(20);
  ask(GOAL_EVACUATE);
  expect_steps({});
  EXPECT_EQ(status().refusal().retry_after_s(), 40);
  order.set_cuts_window(true);
  ask(GOAL_EVACUATE);
  expect_steps({STEP_PARK, STEP_DUMP, STEP_REAP});
  EXPECT_TRUE(settled());
  EXPECT_EQ(last_stint().window_cut_s(), 40);
  EXPECT_EQ(last_stint().ended_by(), ENDED_BY_STORE);
}

TEST_F(JobImages, AnEvacuationIsSettledOnlyOnceTheImageIsShared) {
  facts.tier = "t";
  start();
  ask(GOAL_EVACUATE);
  expect_steps({STEP_PARK, STEP_DUMP, STEP_REAP});
  EXPECT_FALSE(settled());
  share(1);
  expect_steps({});
  EXPECT_TRUE(settled());
  EXPECT_FALSE(status().has_refusal());
}

TEST_F(JobImages, OnlyIoErrorsInARowMakeAnEvacuationAskForAPerson) {
  facts.tier = "t";
  start_and_store();
  const auto asks_after = [&](const std::vector<int>& errors) {
    for (const int code : errors) agent::note_failed_copy(job, 1, {"it broke", code});
    ask(GOAL_EVACUATE);
    expect_steps({});
    EXPECT_TRUE(contains(status().refusal().message(), "it broke"));
    return status().refusal().needs_owner();
  };
  for (const int passing : {0, ENOSPC, EDQUOT, ETIMEDOUT})
    EXPECT_FALSE(asks_after({passing, passing, passing}));
  EXPECT_FALSE(asks_after({EIO, EIO}));
  EXPECT_TRUE(asks_after({EIO}));
  EXPECT_FALSE(asks_after({ENOSPC}));
}

TEST_F(JobImages, ARunningJobGivesUpACheckpointThatIsTooDamagedToCopy) {
  start();
  checkpoint();
  checkpoint();
  agent::note_failed_copy(job, 2, {"a bit flipped", EBADMSG});
  expect_steps({});
  EXPECT_EQ(numbers(), Numbers{1});
  EXPECT_FALSE(agent::is_copy_stuck(job));
  EXPECT_TRUE(contains(status().notes(0), "image 2 is damaged, and was given up"));
}

TEST_F(JobImages, AVisitPassesOverAnImageThatItsOwnerHasDropped) {
  order.set_dropped_image(7);
  visit_with({7, 6});
  expect_steps({STEP_FETCH, STEP_RESTORE, STEP_UNPARK});
  EXPECT_EQ(numbers(), Numbers{6});
}

TEST_F(JobImages, AnEvacuationKillsNoJobForAFullDiskButRequeuesOneWithAnObstacle) {
  start();
  ask(GOAL_EVACUATE);
  ASSERT_EQ(next(), STEP_PARK);
  finish();
  fail_step(STEP_DUMP, Kind::kLasting);
  expect_steps({});
  EXPECT_EQ(status().state(), STATE_PARKED);
  EXPECT_GT(status().refusal().retry_after_s(), 0);

  Obstacle ring;
  ring.set_rung(STATE_STORED);
  ring.set_cause("an io_uring");
  ask(GOAL_EVACUATE);
  fail_step(STEP_DUMP, Kind::kLasting, {.obstacles = {{ring}}});
  expect_steps({STEP_REAP});
  EXPECT_EQ(status().state(), STATE_PENDING);
  EXPECT_TRUE(contains(status().reason(), "an io_uring"));
}

TEST_F(JobImages, AGangMemberIsWarnedAndNeverParked) {
  order.mutable_rank()->set_hosts(2);
  start();
  for (const Goal goal : {GOAL_PARK, GOAL_STORE, GOAL_CHECKPOINT}) {
    ask(goal);
    expect_steps({});
    EXPECT_TRUE(contains(status().refusal().message(), "several hosts"));
  }
  ask(GOAL_EVACUATE);
  expect_steps({STEP_WARN});
}

TEST_F(JobImages, AShutdownStoresAProtectedJobUnaskedAndStartsNone) {
  start(60);
  facts.stopping = true;
  expect_steps({STEP_PARK, STEP_DUMP, STEP_REAP});
  EXPECT_EQ(last_stint().window_cut_s(), 60);
  grant("a");
  expect_steps({});
  EXPECT_TRUE(contains(status().refusal().message(), "shutting down"));
}

TEST_F(JobImages, AStoredJobsFallbackIsSparedOnlyOnceItsNewestImageHasTwoCopies) {
  start();
  checkpoint();
  ask(GOAL_STORE);
  expect_steps({STEP_PARK, STEP_DUMP, STEP_REAP});
  EXPECT_FALSE(agent::spare_local_images(job));
  share(2);
  EXPECT_TRUE(agent::spare_local_images(job));
  grant("a");
  EXPECT_EQ(next(), STEP_FETCH);
}

TEST_F(JobImages, TheImageInARecordOfTheFirstReleaseIsRestored) {
  start_and_store();
  job.clear_images();
  agent::list_released_image(job);
  grant("a");
  expect_steps({STEP_RESTORE, STEP_UNPARK});
}

TEST_F(JobImages, AParkedJobIsNotKilledOnTheStrengthOfAnImageThatIsKnownToBeDamaged) {
  start();
  ask(GOAL_PARK);
  expect_steps({STEP_PARK});
  ask(GOAL_CHECKPOINT);
  expect_steps({STEP_DUMP});
  share(1);
  agent::lose_damaged_copy(job, 1, agent::Tier::kLocal, false);
  agent::lose_damaged_copy(job, 1, agent::Tier::kShared, false);
  ask(GOAL_STORE);
  expect_steps({STEP_DUMP, STEP_REAP});
  agent::lose_damaged_copy(job, 2, agent::Tier::kLocal, false);
  expect_steps({});
  EXPECT_EQ(numbers(), Numbers{2});
}

TEST_F(JobImages, ACopyThatRotsLongAfterItWasFetchedIsFetchedAgain) {
  visit_with({7});
  expect_steps({STEP_FETCH, STEP_RESTORE, STEP_UNPARK});
  lose_processes();
  grant("a");
  find_damage(STEP_RESTORE);
  expect_steps({STEP_FETCH, STEP_RESTORE, STEP_UNPARK});
}

TEST_F(JobImages, ACheckpointOutlastsEveryFailedRestoreButOneThatTheJobsOwnWritesCause) {
  start();
  checkpoint();
  lose_processes();
  for (const ckpt::Setback& setback : {ckpt::Setback::misfit("a port"), {Kind::kLasting, "CRIU failed"}}) {
    fail_restore(setback);
    EXPECT_EQ(status().state(), STATE_STORED);
    EXPECT_TRUE(status().refusal().needs_owner());
    EXPECT_EQ(numbers(), Numbers{1});
  }
  fail_restore(ckpt::Setback::outgrown("a file grew"));
  EXPECT_EQ(status().state(), STATE_PENDING);
}

TEST_F(JobImages, WhatAnEarlierStoreLeftIsGivenUpOnceItNoLongerFits) {
  start_and_store();
  grant("a");
  expect_steps({STEP_RESTORE, STEP_UNPARK});
  lose_processes();
  fail_restore(ckpt::Setback::misfit("a file is gone"));
  EXPECT_EQ(status().state(), STATE_PENDING);
}

TEST_F(JobImages, AJobThatCannotBeParkedGoesOnFromItsPeriodicCheckpointUnlessTheLatestFailed) {
  order.mutable_spec()->set_checkpoint_every_s(3600);
  const auto preempt = [&] {
    ask(GOAL_YIELD);
    fail_step(STEP_PARK, Kind::kLasting);
    expect_steps({STEP_WARN});
    lose_processes();
    EXPECT_EQ(last_stint().ended_by(), ENDED_BY_REQUEUE);
  };
  start();
  checkpoint();
  preempt();
  grant("a");
  expect_steps({STEP_RESTORE, STEP_UNPARK});
  pass(3600);
  fail_step(STEP_PARK, Kind::kPassing);
  preempt();
  EXPECT_EQ(status().state(), STATE_PENDING);
}

TEST_F(JobImages, AStoreForMemoryThatFailsIsTriedAgainAfterEverLongerPauses) {
  start();
  ask(GOAL_YIELD);
  expect_steps({STEP_PARK});
  facts.memory_wanted = true;
  for (const double pause : {30, 60, 120}) {
    fail_step(STEP_DUMP, Kind::kPassing);
    pass(pause - 1);
    expect_steps({});
    EXPECT_EQ(wake, now.monotonic + Seconds(1));
    pass(1);
  }
  expect_steps({STEP_DUMP, STEP_REAP});
}

TEST_F(JobImages, TheCheckpointOfAJobThatNamesItsGpusIsReportedAsTiedToThem) {
  start();
  checkpoint();
  EXPECT_FALSE(status().bound_to_gpus());
  EXPECT_FALSE(status().images(0).names_gpus());
  job.mutable_confinement()->set_device_filter(false);
  expect_steps({});
  EXPECT_TRUE(status().bound_to_gpus());
  EXPECT_TRUE(status().images(0).names_gpus());
}

ImageList page_with(uint64_t job, const Numbers& numbers) {
  ImageList page;
  page.set_last_job(50);
  page.add_live_jobs(job);
  for (const uint64_t number : numbers) {
    ImageView& view = *page.add_images();
    view.set_job(job);
    view.mutable_image()->set_number(number);
  }
  return page;
}

TEST_F(JobImages, AHostThatWasReplacedCollectsNothingThatItsSuccessorNeeds) {
  start();
  for (int i = 0; i < 5; ++i) checkpoint();
  agent::ImageCensus census;
  census.add_record(job);
  census.add_page(page_with(41, {2}));
  Numbers garbage;
  for (const uint64_t number : {1, 2, 3, 4, 5, 6, 2'000'001}) {
    if (census.is_garbage(41, number)) garbage.push_back(number);
  }
  EXPECT_EQ(garbage, (Numbers{1, 3}));
}

TEST(ImageCensus, AnotherHostsJobLosesOnlyWhatIsOlderThanAllThatTheLeaderKnows) {
  agent::ImageCensus census;
  EXPECT_FALSE(census.has_ended(40));
  census.add_page(page_with(41, {5, 3}));
  EXPECT_TRUE(census.is_garbage(41, 2));
  EXPECT_FALSE(census.is_garbage(41, 4));
  EXPECT_FALSE(census.is_garbage(41, 6));
  EXPECT_TRUE(census.has_ended(40));
  EXPECT_FALSE(census.has_ended(41));
  EXPECT_FALSE(census.has_ended(51));
}

}  // namespace
}  // namespace gpurota::test
