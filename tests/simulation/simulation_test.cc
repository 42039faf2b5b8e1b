// The simulation's own promises, and the cases of faults that it has found. A seed's meaning changes with the
// code, so each case is a scenario of its own.

#include <gtest/gtest.h>

#include <functional>

#include "tests/simulation/run.h"

namespace gpurota::simulation {
namespace {

using Kind = Incident::Kind;

// The variants that are used here.
constexpr int kInLock = 1;
constexpr int kInRestore = 3;
constexpr int kInUnlock = 4;
constexpr int kToParked = 1;
constexpr int kToStored = 2;
constexpr int kNow = 1;

TEST(Simulation, ASeedGivesTheSameTraceWhateverRanBefore) {
  constexpr uint64_t kSeeds = 40;
  std::map<uint64_t, Outcome> first;
  for (uint64_t seed = 1; seed <= kSeeds; ++seed) first[seed] = run(make_scenario(seed), Trace::kOn);
  for (uint64_t seed = kSeeds; seed > 1; --seed) {
    EXPECT_TRUE(run(make_scenario(seed), Trace::kOn).trace == first[seed].trace) << "seed " << seed;
    EXPECT_NE(first[seed].trace, first[seed - 1].trace);
    const Outcome untraced = run(make_scenario(seed));
    EXPECT_EQ(untraced.steps, first[seed].steps);
    EXPECT_EQ(untraced.reached, first[seed].reached);
  }
}

TEST(Simulation, ARunWithNoFaultsDoesNotReachEnough) {
  Scenario scenario = make_scenario(1);
  scenario.incidents.clear();
  const Outcome outcome = run(scenario);
  EXPECT_TRUE(outcome.violations.empty());
  EXPECT_GT(unreached(outcome.reached).size(), static_cast<size_t>(Kind::kCount));
}

/// Tries a case with `count` timings, and returns what they reached.
Reached expect_sound(int count, const std::function<Scenario(int)>& make) {
  Reached reached;
  for (int timing = 0; timing < count; ++timing) {
    Scenario scenario = make(timing);
    scenario.seed = timing;
    Outcome outcome = run(scenario);
    reached.merge(outcome.reached);
    if (outcome.violations.empty()) continue;
    ADD_FAILURE() << describe(outcome.violations.front()) << "\n"
                  << describe(scenario) << run(scenario, Trace::kOn).trace;
    break;
  }
  return reached;
}

TEST(Simulation, ACancelAtAnyMomentOfARestoreLeavesNothingBehind) {
  const Reached reached = expect_sound(120, [](int timing) -> Scenario {
    return {.hosts = 1,
            .calm_at = 10,
            .jobs = {{.work = 20}},
            .incidents = {{.at = 2, .kind = Kind::kSuspend, .variant = kToStored},
                          {.at = 3 + 0.02 * timing, .kind = Kind::kCancel}}};
  });
  EXPECT_TRUE(reached.contains("a restore was called off"));
  EXPECT_FALSE(reached.contains("a job completed"));
}

TEST(Found, ARankThatHearsLateHasItsPeersRestartCount) {
  const Reached reached = expect_sound(1, [](int) -> Scenario {
    return {.gpus_per_host = 1,
            .jobs = {{.gpus = 2}},
            .incidents = {{.at = 0.9, .kind = Kind::kKillDaemon, .host = 1, .variant = 1}}};
  });
  EXPECT_TRUE(reached.contains("a gang ran"));
}

TEST(Found, AJobThatItsLeaseFrozeOnAFullDiskIsThawed) {
  const Reached reached = expect_sound(1, [](int) -> Scenario {
    return {.hosts = 1,
            .lease = 3,
            .jobs = {{.work = 15}},
            .incidents = {{.at = 3, .kind = Kind::kFillDisk, .length = 15},
                          {.at = 4, .kind = Kind::kStallDaemon, .host = kLeader, .length = 8}}};
  });
  EXPECT_TRUE(reached.contains("a lease ran out"));
}

TEST(Found, AFullDiskDoesNotKeepAHostFromItsLeader) {
  const Reached reached = expect_sound(1, [](int) -> Scenario {
    return {.hosts = 1,
            .lease = 3,
            .jobs = {{.work = 15}},
            .incidents = {{.at = 3, .kind = Kind::kFillDisk, .length = 15},
                          {.at = 4, .kind = Kind::kKillDaemon, .length = 0.1}}};
  });
  EXPECT_FALSE(reached.contains("a lease ran out"));
}

TEST(Found, AClockThatStepsAfterAnExitThatNoAgentSawDoesNotShortenTheCharge) {
  const Reached reached = expect_sound(1, [](int) -> Scenario {
    return {.hosts = 1,
            .jobs = {{.work = 4, .window = 5}},
            .incidents = {{.at = 2, .kind = Kind::kKillDaemon, .length = 8},
                          {.at = 8, .kind = Kind::kStepClock, .length = 3600}}};
  });
  EXPECT_TRUE(reached.contains("usage was charged"));
}

TEST(Found, AJobThatExitsWhileItsAgentIsDownIsNotChargedForTheWaitEvenIfItWasToBeWarned) {
  const Reached reached = expect_sound(6, [](int timing) -> Scenario {
    return {.hosts = 1,
            .jobs = {{.work = 4, .window = 1, .on_preempt = JobPlan::OnPreempt::kRequeue}},
            .incidents = {{.at = 2.5, .kind = Kind::kKillDaemon, .length = 8, .variant = 1 + timing},
                          {.at = 2.6, .kind = Kind::kDrain}}};
  });
  EXPECT_TRUE(reached.contains("a job was requeued"));
}

TEST(Found, AProcessThatALockKillsWhileTheAgentIsDownIsNotBlamedOnItsJob) {
  const Reached reached = expect_sound(12, [](int timing) -> Scenario {
    return {.hosts = 1,
            .jobs = {{}},
            .incidents = {{.at = 2, .kind = Kind::kDriverKills, .length = 0, .variant = kInLock},
                          {.at = 2.5, .kind = Kind::kKillDaemon, .variant = 1 + timing},
                          {.at = 2.6, .kind = Kind::kSuspend, .variant = kToParked}}};
  });
  EXPECT_TRUE(reached.contains("the driver kills a process"));
}

TEST(Found, ALockThatTakesHoldAfterItWasGivenUpOnIsUndone) {
  const Reached reached = expect_sound(1, [](int) -> Scenario {
    return {.hosts = 1,
            .jobs = {{.work = 90}},
            .incidents = {{.at = 2, .kind = Kind::kDriverIsLate, .length = 60, .variant = kInLock},
                          {.at = 3, .kind = Kind::kSuspend, .variant = kToParked}}};
  });
  EXPECT_TRUE(reached.contains("a driver call ran out of time"));
}

TEST(Found, AProcessThatARestoreKillsJustBeforeAPowerCutIsNotBlamedOnItsJob) {
  const Reached reached = expect_sound(40, [](int timing) -> Scenario {
    return {.hosts = 1,
            .jobs = {{.workers = 2}},
            .incidents = {{.at = 2, .kind = Kind::kDriverKills, .length = 0, .variant = kInRestore},
                          {.at = 2, .kind = Kind::kCheckpoint},
                          {.at = 2, .kind = Kind::kPowerCut, .variant = 1 + timing}}};
  });
  EXPECT_TRUE(reached.contains("the driver kills a process"));
}

TEST(Found, AHelloThatComesAfterANewerOneDoesNotStartAJobTwice) {
  const Reached reached = expect_sound(200, [](int) -> Scenario {
    return {.gpus_per_host = 1,
            .calm_at = 12,
            .jobs = {{.submit_at = 1.2, .work = 8}},
            .incidents = {{.at = 0.1, .kind = Kind::kPowerCut, .host = 1, .length = 2},
                          {.at = 0.9, .kind = Kind::kKillDaemon, .length = 0.1},
                          {.at = 1, .kind = Kind::kSlowNetwork, .length = 0.05},
                          {.at = 1.1, .kind = Kind::kKillDaemon, .length = 0},
                          {.at = 2, .kind = Kind::kKillDaemon, .length = 8}}};
  });
  EXPECT_TRUE(reached.contains("a message came after a newer connection was made"));
}

TEST(Found, AJobThatAnEarlierAgentPutBackOnItsGpusIsNotTakenToBeParked) {
  const Reached reached = expect_sound(1, [](int) -> Scenario {
    return {.hosts = 1,
            .gpus_per_host = 1,
            .jobs = {{}, {.submit_at = 8}},
            .incidents = {{.at = 2, .kind = Kind::kDriverHangs, .length = 90, .variant = kInUnlock},
                          {.at = 2, .kind = Kind::kSuspend, .variant = kToParked},
                          {.at = 6, .kind = Kind::kKillDaemon}}};
  });
  EXPECT_TRUE(reached.contains("a new agent took up a step"));
}

TEST(Found, AFencedHostWithAFullDiskGetsALeaseAgainThoughAStepWaitsForOne) {
  const Reached reached = expect_sound(3, [](int) -> Scenario {
    return {.hosts = 1,
            .lease = 3,
            .jobs = {{.work = 10}},
            .incidents = {{.at = 2, .kind = Kind::kFenceLiveHost, .variant = kNow},
                          {.at = 4, .kind = Kind::kCheckpoint},
                          {.at = 5, .kind = Kind::kFillDisk, .length = 10}}};
  });
  EXPECT_TRUE(reached.contains("an operator fenced a host"));
}

/// Plan 0 starts on host0, and is drained to host1.
Scenario with_a_move(std::vector<JobPlan> jobs, std::vector<Incident> incidents) {
  incidents.push_back({.at = 0.1, .kind = Kind::kPowerCut, .host = 1, .length = 2});
  incidents.push_back({.at = 3, .kind = Kind::kDrain, .length = 6});
  return {.gpus_per_host = 1, .jobs = std::move(jobs), .incidents = std::move(incidents)};
}

TEST(Found, AJobThatIsStoredAgainOnItsWayToAHostDoesNotGoBackToItsFormerHostsImage) {
  const Reached reached = expect_sound(15, [](int timing) {
    return with_a_move(
        {{}}, {{.at = 3, .kind = Kind::kDriverRefuses, .host = 1, .length = 0, .variant = kInRestore},
               {.at = 3.5 + 0.2 * timing, .kind = Kind::kDrain, .host = 1, .length = 15}});
  });
  EXPECT_TRUE(reached.contains("the driver refuses"));
}

TEST(Found, AHostThatLosesItsRecordOfANewcomerIsNotSentTheImageThatItHasReplaced) {
  const Reached reached = expect_sound(20, [](int timing) {
    const Incident refusal{
        .at = 3, .kind = Kind::kDriverRefuses, .host = 1, .length = 0, .variant = kInRestore};
    const Incident delay{.at = 3, .kind = Kind::kDriverIsLate, .host = 1, .length = 9, .variant = kInRestore};
    return with_a_move({{}}, {refusal, delay, {.at = 7 + 0.3 * timing, .kind = Kind::kLoseDisk, .host = 1}});
  });
  EXPECT_TRUE(reached.contains("the driver is late"));
}

TEST(Found, TheGpusThatAnImageLeftOnAnotherHostDoNotKeepGangsFromStarting) {
  const Reached reached = expect_sound(3, [](int) {
    return with_a_move({{.work = 10}, {.submit_at = 12, .gpus = 2}},
                       {{.at = 8, .kind = Kind::kKillJob},
                        {.at = 8.2, .kind = Kind::kKillDaemon, .host = kLeader, .length = 0.1}});
  });
  EXPECT_TRUE(reached.contains("a job was restored on another host"));
}

TEST(Found, AJobDoesNotWaitOnItsHostForTheGpusThatItsImageLeftOnAnother) {
  const Reached reached = expect_sound(3, [](int) {
    const Incident refusal{
        .at = 8, .kind = Kind::kDriverRefuses, .host = 1, .length = 0, .variant = kInRestore};
    return with_a_move({{.work = 10}}, {{.at = 8, .kind = Kind::kKillJob}, refusal, refusal});
  });
  EXPECT_TRUE(reached.contains("the driver refuses"));
}

TEST(Found, AParkedJobThatCouldNotBeStoredKeepsItsSharedCheckpointWhenItsHostIsFenced) {
  const Reached reached = expect_sound(3, [](int) -> Scenario {
    return {.gpus_per_host = 1,
            .jobs = {{.work = 20, .checkpoint_every = 2}},
            .incidents = {{.at = 0.1, .kind = Kind::kPowerCut, .host = 1, .length = 2},
                          {.at = 5, .kind = Kind::kNoRoomForImages, .length = 15},
                          {.at = 9, .kind = Kind::kSuspend, .length = 12, .variant = kToParked},
                          {.at = 10, .kind = Kind::kSuspend, .length = 11, .variant = kToStored},
                          {.at = 12, .kind = Kind::kFenceDeadHost, .length = 6}}};
  });
  EXPECT_TRUE(reached.contains("a job was restored on another host"));
}

TEST(Found, ADrainCancelsAParkedJobThatAskedForThatAndCannotBeStored) {
  const Reached reached = expect_sound(1, [](int) -> Scenario {
    return {.hosts = 1,
            .jobs = {{.work = 20,
                      .obstacle = JobPlan::Obstacle::kToStore,
                      .on_preempt = JobPlan::OnPreempt::kCancel}},
            .incidents = {{.at = 4, .kind = Kind::kSuspend, .length = 5, .variant = kToParked},
                          {.at = 6, .kind = Kind::kDrain, .length = 2}}};
  });
  EXPECT_FALSE(reached.contains("a job completed"));
}

}  // namespace
}  // namespace gpurota::simulation
