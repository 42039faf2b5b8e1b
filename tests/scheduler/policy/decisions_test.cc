#include "tests/scheduler/policy/world.h"
#include "tests/support/testing.h"

namespace gpurota::policy {
namespace {

using test::contains;

JobSpec of_user(JobSpec spec, const std::string& user) {
  spec.user = user;
  return spec;
}

JobSpec debug_job(const std::string& account, double window_s) {
  JobSpec spec = job(account, 1, window_s);
  spec.job_class = JobClass::kDebug;
  return spec;
}

TEST(Turns, TwoEqualJobsAlternateEveryWindow) {
  for (const char* second_account : {"a", "b"}) {
    for (const char* second_user : {"u1", "u2"}) {
      World world(kEqual, {host("h0", 1)});
      const JobId first = world.submit(job("a", 1, 2));
      const JobId second = world.submit(of_user(job(second_account, 1, 2), second_user));
      world.run(40);
      EXPECT_GE(world[first].starts.size(), 9U) << second_account << second_user;
      EXPECT_GE(world[second].starts.size(), 9U) << second_account << second_user;
    }
  }
}

TEST(Turns, SharesOfThreeToOneHoldAtAnyTimeScale) {
  for (const double window : {1.0, 3600.0}) {
    for (const int gpus : {1, 2, 4}) {
      for (const double lookback : {60 * window, 7 * 86400.0}) {
        Budgets budgets = shares({{"a", 3}, {"b", 1}});
        budgets.lookback = Seconds(lookback);
        World world(budgets, {host("h0", gpus)});
        for (int i = 0; i < 8; ++i) world.submit(job(i < 4 ? "b" : "a", 1, window));
        world.run(60 * window);
        EXPECT_NEAR(world.gpu_seconds("a") / world.gpu_seconds(""), 0.75, 0.04)
            << window << " s, " << gpus << " GPUs, " << lookback;
      }
    }
  }
}

TEST(Turns, AJobAloneIsNeverPreemptedAndThePolicySleeps) {
  World world(kEqual, {host("h0", 1)});
  world.submit(job("a", 1, 2));
  world.run(1e6);
  EXPECT_EQ(world.preemptions(), 0);
  EXPECT_LE(world.rounds, 4);
}

TEST(Turns, AStintIsLongBesideItsSwitchingCost) {
  World world(kEqual, {host("h0", 1)});
  JobSpec slow = job("a", 1, 2);
  slow.suspend_cost = slow.resume_cost = Seconds(5);
  world.submit(slow);
  world.submit(slow);
  world.run(1000);
  EXPECT_GT(world.preemptions(), 3);
  EXPECT_GT(world.gpu_seconds(""), 900);
}

TEST(Turns, UsersTakeTurnsWhateverTheirPrioritiesAndJobCounts) {
  World world(kEqual, {host("h0", 2)});
  JobSpec eager = job("a", 1, 10);
  eager.priority = 100;
  for (int i = 0; i < 10; ++i) world.submit(eager);
  for (int i = 0; i < 2; ++i) world.submit(of_user(job("a", 1, 10), "u2"));
  world.run(1000);
  const double of_u2 = world.gpu_seconds([](const JobSpec& spec) { return spec.user == "u2"; });
  EXPECT_NEAR(of_u2 / world.gpu_seconds(""), 0.5, 0.03);
}

TEST(Turns, PriorityAndThenDeadlineOrderOneUsersJobs) {
  World world(kEqual, {host("h0", 1)});
  JobSpec spec = job("a", 1, 10);
  const JobId plain = world.submit(spec, 25);
  spec.deadline = kStart + Seconds(500);
  const JobId due = world.submit(spec, 25);
  spec.deadline.reset();
  spec.priority = 1;
  const JobId urgent = world.submit(spec, 25);
  world.run(100);
  EXPECT_EQ(world[urgent].starts, std::vector<double>{0});
  EXPECT_EQ(world[due].starts, std::vector<double>{25});
  EXPECT_EQ(world[plain].starts, std::vector<double>{50});
}

TEST(Turns, AnIdleSiblingsShareStaysInItsBranch) {
  World world(shares({{"a", 1}, {"a/x", 1}, {"a/idle", 3}, {"b", 1}}), {host("h0", 8)});
  for (int i = 0; i < 16; ++i) world.submit(job(i < 8 ? "a/x" : "b", 1, 10));
  world.run(1000);
  EXPECT_NEAR(world.gpu_seconds("a") / world.gpu_seconds(""), 0.5, 0.03);
}

TEST(Preemption, AnUnallocatedJobGivesWayAtOnceButNotToAnother) {
  World world(kEqual, {host("h0", 1)});
  const JobId free = world.submit(job("a", 1, 0));
  world.run(1);
  const JobId other = world.submit(job("b", 1, 0));
  world.run(99);
  EXPECT_TRUE(contains(world.why(other).reason, "no minimum runtime"));
  const JobId paid = world.submit(job("a", 1, 10));
  world.run(1);
  EXPECT_EQ(world[paid].starts, std::vector<double>{100});
  EXPECT_EQ(world[free].preemptions, 1);
  EXPECT_TRUE(world[other].starts.empty());
}

TEST(Preemption, NobodyGoesWithoutAWholePlacement) {
  World world(kEqual, {host("h0", 2), host("h1", 2)});
  for (const char* name : {"h0", "h1"}) {
    for (const double window : {0.0, 1000.0}) {
      JobSpec spec = job("a", 1, window);
      spec.required_host = name;
      world.submit(spec);
    }
  }
  world.run(1);
  const JobId pair = world.submit(job("b", 2, 10));
  world.run(990);
  EXPECT_EQ(world.preemptions(), 0);
  world.run(25);
  EXPECT_EQ(world.preemptions(), 2);
  EXPECT_TRUE(world.runs(pair));
}

TEST(Preemption, FreedGpusAreHeldForTheJobThatTheyWereFreedFor) {
  World world(kEqual, {host("h0", 2)});
  JobSpec slow = job("a", 1, 0);
  slow.suspend_cost = Seconds(50);
  world.submit(slow);
  world.submit(job("a", 1, 0));
  world.run(1);
  const JobId pair = world.submit(job("b", 2, 100));
  world.run(1);
  const JobId quick = world.submit(debug_job("a", 100));
  world.run(10);
  EXPECT_EQ(world.why(pair).stage, Stage::kHandover);
  world.run(50);
  EXPECT_EQ(world[pair].starts, std::vector<double>{51});
  EXPECT_TRUE(world[quick].starts.empty());
}

TEST(Preemption, ARefusalTurnsToAnotherVictimAndIsNotRepeatedEarly) {
  World world(kEqual, {host("h0", 2)});
  const JobId stubborn = world.submit(job("a", 1, 0));
  world.submit(job("a", 1, 0));
  world.refuses = [&](const Decision& decision) {
    return decision.job == stubborn && world.now < kStart + Seconds(50);
  };
  world.run(1);
  const JobId first = world.submit(job("b", 1, 1000));
  const JobId second = world.submit(job("b", 1, 1000));
  world.run(200);
  EXPECT_EQ(std::min(world[first].starts.at(0), world[second].starts.at(0)), 1);
  EXPECT_EQ(std::max(world[first].starts.at(0), world[second].starts.at(0)), 101);
}

TEST(Debug, DisplacesAnyUnprotectedJobOneAUserAtATime) {
  World world(shares({{"a", 1000}, {"b", 1}}), {host("h0", 2)});
  for (int i = 0; i < 2; ++i) world.submit(job("a", 1, 100));
  world.run(50);
  const JobId first = world.submit(debug_job("b", 30), 20);
  const JobId second = world.submit(debug_job("b", 30), 20);
  world.run(60);
  EXPECT_EQ(world[first].starts, std::vector<double>{101});
  EXPECT_TRUE(contains(world.why(second).reason, "one at a time"));
  world.run(20);
  EXPECT_EQ(world[second].starts, std::vector<double>{121});
}

TEST(Debug, AJobKeepsTheRankForOneWindowOnly) {
  World world(shares({{"a", 9}, {"b", 1}}), {host("h0", 1)});
  world.submit(job("a", 1, 10));
  world.submit(debug_job("b", 10));
  world.run(1000);
  EXPECT_NEAR(world.gpu_seconds("b") / world.gpu_seconds(""), 0.1, 0.03);
}

TEST(Placement, SmallJobsArePackedAndGangsTakeTheFewestHosts) {
  World world(kEqual, {host("h0", 4), host("h1", 8), host("h2", 8), host("h3", 4)});
  for (int i = 0; i < 4; ++i) world.submit(job("a", 1, 10));
  world.run(1);
  const JobId gang = world.submit(job("b", 12, 10));
  const JobId whole = world.submit(job("b", 8, 10));
  world.run(1);
  EXPECT_EQ(world[gang].placement.size(), 2U);
  EXPECT_EQ(world[whole].placement.size(), 1U);
  EXPECT_EQ(world.preemptions(), 0);
}

TEST(Placement, BackfillNeverDelaysAReservation) {
  World world(kEqual, {host("h0", 4)});
  world.submit(job("a", 2, 1000));
  world.run(1);
  const JobId large = world.submit(job("b", 4, 100));
  world.run(1);
  const JobId too_long = world.submit(job("a", 1, 2000));
  const JobId brief = world.submit(job("a", 1, 500));
  world.run(1);
  EXPECT_TRUE(world.runs(brief));
  EXPECT_FALSE(world.runs(too_long));
  const Explanation why = world.why(large);
  EXPECT_EQ(why.stage, Stage::kPlacement);
  EXPECT_EQ(why.earliest_start, kStart + Seconds(1000));
  world.run(1020);
  EXPECT_EQ(world[large].starts, std::vector<double>{1010});
}

TEST(Placement, AnUnprotectedJobIsMovedToPutAHostBackTogether) {
  World world(kEqual, {host("h0", 2), host("h1", 2)});
  JobSpec small = job("a", 1, 0);
  small.may_move = true;
  for (int i = 0; i < 4; ++i) world.submit(small, i % 2 == 0 ? 5 : 1e9);
  world.run(10);
  const JobId pair = world.submit(job("b", 2, 0));
  world.run(1);
  EXPECT_TRUE(world.runs(pair) && world.runs(2) && world.runs(4));
  EXPECT_EQ(world.preemptions(), 1);
}

TEST(Placement, TypesAndCpusArePartOfTheFit) {
  World world(kEqual, {host("h0", 2, "NVIDIA A100-SXM4-80GB"), host("h1", 2)});
  JobSpec spec = job("a", 1, 100);
  spec.gpu_type = "h100";
  spec.cpus = 10;
  const JobId first = world.submit(spec, 50);
  const JobId second = world.submit(spec, 50);
  world.run(1);
  EXPECT_EQ(world[first].placement.at(0).host, "h1");
  world.run(60);
  EXPECT_EQ(world[second].starts, std::vector<double>{50});
  spec.cpus = 17;
  EXPECT_TRUE(contains(world.policy.impossible(spec).value(), "at most 16 CPUs"));
  spec.gpu_type = "a10";
  EXPECT_TRUE(contains(world.policy.impossible(spec).value(), "1 a10 GPU, but the cluster has 0"));
}

TEST(Placement, AParkedJobIsStoredWhenItsMemoryIsNeeded) {
  World world(kEqual, {host("h0", 1)});
  JobSpec spec = job("a", 1, 0);
  spec.memory = gibibytes(40);
  const JobId parked = world.submit(spec);
  world.run(1);
  spec.window = Seconds(10);
  const JobId next = world.submit(spec);
  world.run(1);
  EXPECT_TRUE(world.runs(next));
  EXPECT_EQ(world[parked].suspension.value().kept_memory, Bytes{});
}

TEST(Placement, ASuspendedJobPrefersItsFormerGpu) {
  World world(kEqual, {host("h0", 4)});
  const JobId id = world.submit(job("a", 1, 10));
  world.policy.set_suspension(id, Suspension{{"h0", {2}}}, world.now);
  world.run(1);
  EXPECT_EQ(world[id].placement, (Placement{{"h0", {2}}}));
}

TEST(Rounds, AFreeGpuFindsItsJobThoughTheQueueIsTooLongForOneRound) {
  Budgets budgets = kEqual;
  for (int account = 0; account < 2000; ++account) budgets.accounts[fmt::format("t{}", account)].share = 1e-6;
  World world(budgets, {host("h0", 2)});
  world.submit(job("a", 1, 1000));
  world.run(1);
  world.submit(job("b", 2, 1000));
  const JobId filler = world.submit(job("b", 1, 0));
  world.run(1);
  JobSpec spec = job("", 1, 0);
  for (spec.id = 100; spec.id < 40100; ++spec.id) {
    spec.account = fmt::format("t{}", spec.id % 2000);
    spec.user = fmt::format("u{}", spec.id);
    spec.submitted = world.now;
    world.policy.add_job(spec, world.now);
  }
  world.cancel(filler);
  Plan plan{.next = world.now};
  for (int round = 0; round < 50 && plan.decisions.empty(); ++round) plan = world.policy.decide(plan.next);
  ASSERT_EQ(plan.decisions.size(), 1U);
  EXPECT_EQ(plan.decisions[0].kind, Decision::Kind::kStart);
}

TEST(Hold, AHeldJobStartsWhenItsHoldEndsAndIsOwedNothingMeanwhile) {
  World world(kEqual, {host("h0", 1)});
  const JobId id = world.submit(job("a", 1, 10));
  world.hold(id, kStart + Seconds(30));
  world.run(20);
  EXPECT_EQ(world.why(id).stage, Stage::kHeld);
  EXPECT_EQ(world.why(id).account.owed, 0);
  world.run(20);
  EXPECT_EQ(world[id].starts, std::vector<double>{30});
}

TEST(Explain, PromisesNoStartBehindTheUsersOwnMoreUrgentJob) {
  World world(kEqual, {host("h0", 1)});
  JobSpec urgent = job("a", 1, 10);
  urgent.priority = 1;
  const JobId holder = world.submit(urgent);
  world.run(100);
  const JobId waiter = world.submit(job("a", 1, 10));
  world.run(100);
  EXPECT_TRUE(contains(world.why(waiter).reason, fmt::format("job {}, of the same user", holder)));
  EXPECT_FALSE(world.why(waiter).expected_start);
}

TEST(Explain, NamesTheUsersOtherDebugJobAndCountsEntitlementInGpus) {
  Budgets budgets = kEqual;
  budgets.charge_rates["h100"] = 4;
  World world(budgets, {host("h0", 2)});
  JobSpec spec = job("a", 1, 600);
  spec.job_class = JobClass::kDebug;
  const JobId holder = world.submit(spec);
  world.run(10);
  const JobId waiter = world.submit(spec);
  world.run(10);
  const Explanation why = world.why(waiter);
  EXPECT_EQ(why.blockers.at(0).job, holder);
  EXPECT_DOUBLE_EQ(why.account.entitled_gpus, 2 * why.account.entitlement);
}

TEST(Explain, NamesTheBlockerTheEarliestStartTheCostAndADeadlineAtRisk) {
  Budgets budgets = kEqual;
  budgets.charge_rates["h100"] = 2;
  World world(budgets, {host("h0", 1)});
  const JobId holder = world.submit(job("a", 1, 600));
  world.run(100);
  JobSpec spec = job("b", 1, 60);
  spec.time_limit = Seconds(300);
  spec.deadline = kStart + Seconds(800);
  const Explanation why = world.policy.preview(spec, world.now);
  EXPECT_EQ(why.blockers.at(0).job, holder);
  EXPECT_EQ(why.earliest_start, kStart + Seconds(600));
  EXPECT_EQ(why.window_cost, 120);
  EXPECT_EQ(why.limit_cost, 600);
  EXPECT_TRUE(why.deadline_at_risk);
  spec.deadline = kStart + Seconds(1000);
  const JobId id = world.submit(spec);
  world.run(1);
  EXPECT_FALSE(world.why(id).deadline_at_risk);
  EXPECT_TRUE(contains(world.why(id).reason, "8m19s"));
  world.run(510);
  EXPECT_EQ(world[id].starts, std::vector<double>{606});
}

}  // namespace
}  // namespace gpurota::policy
