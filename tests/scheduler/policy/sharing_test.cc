// Jobs that sit on a GPU together.
#include "tests/scheduler/policy/world.h"
#include "tests/support/testing.h"

namespace gpurota::policy {
namespace {

using test::contains;

JobId start(World& world, const JobSpec& spec, double work_s = kNever.count()) {
  const JobId id = world.submit(spec, work_s);
  world.run(1);
  return id;
}

TEST(Tenants, SitTogetherAsFarAsWeightsAndMemoryFit) {
  World world(kEqual, {host("h0", 1)});
  EXPECT_TRUE(world.runs(start(world, tenant("a", 50, 100, 40))));
  EXPECT_FALSE(world.runs(start(world, tenant("b", 51, 100, 1))));
  EXPECT_FALSE(world.runs(start(world, tenant("b", 1, 100, 41))));
  EXPECT_TRUE(world.runs(start(world, tenant("b", 50, 100, 40))));
  EXPECT_FALSE(world.runs(start(world, tenant("b", 1, 100, 1))));
}

TEST(Tenants, FillASharedGpuBeforeOpeningAFreeOne) {
  World world(kEqual, {host("h0", 8), host("h1", 2)});
  JobSpec first = tenant("a", 40, 100);
  first.required_host = "h0";
  const Placement loose = world[start(world, first)].placement;
  const Placement tight = world[start(world, tenant("a", 70, 100))].placement;
  EXPECT_NE(tight, loose);
  EXPECT_EQ(world[start(world, tenant("b", 30, 100))].placement, tight);
  EXPECT_EQ(world[start(world, tenant("b", 30, 0))].placement, loose);
}

TEST(Tenants, AHostTakesHundredsWithItsCpusAndMemoryInProportion) {
  World world(kEqual, {host("h0", 4)});
  JobSpec by_size = tenant("a", 1, 0, 0);
  by_size.cpus = 0.08;
  world.submit(by_size);
  for (int i = 0; i < 400; ++i) world.submit(tenant("a", 1, 0, 0));
  world.run(1);
  EXPECT_EQ(figures_of(world.policy, "a", world.now).unallocated_gpus, 4);
  EXPECT_EQ(figures_of(world.policy, "a", world.now).waiting_gpus, 0.01);
  EXPECT_TRUE(world.runs(start(world, job("b", 1, 50))));
  EXPECT_EQ(world.preemptions(), 100);
}

TEST(Tenants, OneOfSeveralGpusStaysOnOneHost) {
  World world(kEqual, {host("h0", 2), host("h1", 2)});
  JobSpec wide = tenant("a", 50, 100);
  wide.gpus = 3;
  EXPECT_TRUE(world.policy.impossible(wide));
  wide.gpus = 2;
  const Placement first = world[start(world, wide)].placement;
  EXPECT_EQ(world[start(world, wide)].placement, first);
  EXPECT_EQ(figures_of(world.policy, "a", world.now).allocated_gpus, 2);
}

TEST(Tenants, GpuMemoryAlsoChoosesTheGpuOfAJobThatDoesNotShare) {
  HostSpec mixed = host("h0", 2);
  mixed.gpus[0].memory = gibibytes(40);
  World world(kEqual, {mixed});
  EXPECT_EQ(world[start(world, tenant("a", 100, 100, 60))].placement, (Placement{{"h0", {1}}}));
  EXPECT_FALSE(world.runs(start(world, tenant("a", 100, 100, 60))));
  EXPECT_TRUE(contains(world.policy.impossible(tenant("a", 50, 100, 81)).value(), "with 81 GiB"));
}

TEST(Tenants, UseAndWhatIsOwedCountByWeight) {
  World world(kEqual, {host("h0", 1)});
  const JobId id = world.submit(tenant("a", 30, 1000));
  world.run(100);
  const AccountFigures account = figures_of(world.policy, "a", world.now);
  EXPECT_NEAR(account.used, 30, 1e-3);
  EXPECT_NEAR(account.owed, 30, 1e-3);
  EXPECT_NEAR(account.committed, 270, 1e-3);
  EXPECT_EQ(account.allocated_gpus, 0.3);
  EXPECT_NEAR(world.why(id).window_cost, 300, 1e-3);
}

TEST(Tenants, ABetterClaimDisplacesJustEnoughOnceTheirWindowsEnd) {
  World world(kEqual, {host("h0", 1)});
  for (int i = 0; i < 5; ++i) world.submit(tenant("a", 20, 100));
  world.run(1);
  const JobId claimant = start(world, tenant("b", 30, 100));
  world.run(150);
  EXPECT_EQ(world[claimant].starts, std::vector<double>{101});
  EXPECT_EQ(std::count_if(world.decisions.begin(), world.decisions.end(),
                          [&](const Decision& decision) { return decision.for_job == claimant; }),
            2);
}

TEST(Tenants, OnlyTheOneWhoseMemoryIsInTheWayLeaves) {
  World world(kEqual, {host("h0", 1)});
  start(world, tenant("a", 30, 0, 5));
  const JobId large = start(world, tenant("a", 10, 0, 60));
  start(world, tenant("a", 30, 0, 5));
  EXPECT_TRUE(world.runs(start(world, tenant("b", 20, 100, 40))));
  EXPECT_EQ(world.preemptions(), 1);
  EXPECT_FALSE(world.runs(large));
}

TEST(Tenants, OneDisplacesAWholeJobAndOthersFollowAtOnce) {
  World world(kEqual, {host("h0", 1)});
  start(world, job("a", 1, 100));
  const JobId filler = start(world, tenant("b", 50, 0));
  const JobId claimant = start(world, tenant("b", 50, 100));
  world.run(150);
  EXPECT_EQ(world[claimant].starts, std::vector<double>{101});
  EXPECT_EQ(world[filler].starts, std::vector<double>{101});
}

TEST(Tenants, AWholeJobDisturbsNobodyUntilEveryTenantMayGo) {
  World world(kEqual, {host("h0", 1)});
  const JobId unprotected = start(world, tenant("a", 30, 0));
  start(world, tenant("a", 30, 100));
  const JobId whole = start(world, job("b", 1, 100));
  world.run(90);
  EXPECT_TRUE(world.runs(unprotected));
  world.run(20);
  EXPECT_EQ(world[whole].starts, std::vector<double>{102});
}

TEST(Tenants, WhenAProtectedOneEndsEarlyALargerJobDisplacesTheRestAtOnce) {
  for (const JobSpec& larger : {tenant("b", 90, 5000), job("b", 1, 5000)}) {
    World world(kEqual, {host("h0", 1)});
    start(world, tenant("a", 30, 0));
    start(world, tenant("a", 30, 5000), 50);
    const JobId waiting = start(world, larger);
    world.run(40);
    EXPECT_FALSE(world.runs(waiting));
    world.run(15);
    EXPECT_TRUE(world.runs(waiting));
  }
}

TEST(Tenants, RoomThatComesFreeGoesAtOnceToOneThatFitsInIt) {
  World world(kEqual, {host("h0", 1)});
  start(world, tenant("a", 70, 5000));
  start(world, tenant("a", 30, 5000), 50);
  const JobId too_large = start(world, tenant("b", 31, 0));
  const JobId fitting = start(world, tenant("b", 30, 0));
  world.run(50);
  EXPECT_FALSE(world.runs(too_large));
  EXPECT_TRUE(world.runs(fitting));
}

TEST(Tenants, OnlyShortOnesFillInBeforeAReservation) {
  World world(kEqual, {host("h0", 1)});
  start(world, tenant("a", 30, 100));
  const JobId whole = start(world, job("b", 1, 100));
  const JobId lasting = start(world, tenant("a", 30, 100));
  const JobId brief = start(world, tenant("a", 30, 50));
  EXPECT_FALSE(world.runs(lasting));
  EXPECT_TRUE(world.runs(brief));
  world.run(110);
  EXPECT_EQ(world[whole].starts, std::vector<double>{101});
}

TEST(Tenants, AStreamOfSmallOnesStarvesNoLargerJob) {
  for (const JobSpec& large : {job("b", 1, 100), tenant("b", 90, 100), tenant("b", 10, 100, 75)}) {
    for (const auto& [account, user] : {std::pair{"a", "u2"}, std::pair{"b", "u2"}, std::pair{"b", "u1"}}) {
      World world(kEqual, {host("h0", 1)});
      JobSpec small = tenant(account, 20, 100, 10);
      small.user = user;
      JobId waiting = 0;
      for (int step = 0; step < 50; ++step) {
        if (step == 10) waiting = world.submit(large, 50);
        world.submit(small, 95);
        world.run(20);
      }
      EXPECT_EQ(world[waiting].state, WorldJob::kEnded)
          << large.weight << " beside " << user << " of " << account << ": " << world.why(waiting).reason;
    }
  }
}

TEST(Tenants, SharesHoldBetweenTenantsAndAgainstWholeJobs) {
  for (const int rival_weight : {25, 50, 100}) {
    for (const int gpus : {1, 4}) {
      World world(shares({{"a", 3}, {"b", 1}}), {host("h0", gpus)});
      for (int i = 0; i < 8 * gpus; ++i) {
        world.submit(tenant("a", 25, 100));
        world.submit(tenant("b", rival_weight, 100));
      }
      world.run(10000);
      EXPECT_NEAR(world.gpu_seconds("a") / world.gpu_seconds(""), 0.75, 0.05)
          << rival_weight << " on " << gpus;
      EXPECT_GT(world.gpu_seconds(""), 0.85 * gpus * 10000) << rival_weight << " on " << gpus;
    }
  }
}

TEST(Tenants, WhySaysWhatIsLeftOfTheGpu) {
  World world(kEqual, {host("h0", 1)});
  const JobId first = start(world, tenant("a", 30, 100, 20));
  start(world, tenant("a", 30, 100, 30));
  EXPECT_TRUE(contains(world.why(first).reason, "runs with 30% of 1 GPU"));
  EXPECT_TRUE(contains(world.why(start(world, tenant("b", 50, 100, 10))).reason,
                       "the 2 tenants of a GPU leave 40% and 30 GiB of it, and it needs 50% and 10 GiB"));
  const Explanation whole = world.why(start(world, job("b", 1, 100)));
  EXPECT_TRUE(contains(whole.reason, "it needs all"));
  EXPECT_EQ(whole.blockers.size(), 2U);
}

TEST(Tenants, ARebuiltPolicySeatsThemAgainAndKeepsTheirWindows) {
  const Time now = kStart + Seconds(10);
  Policy policy(kEqual, now);
  policy.set_host(host("h0", 1), now);
  const auto restore = [&](JobId id, JobSpec spec) {
    spec.id = id;
    policy.add_job(spec, now);
    return policy.restore_stint(id, {{{"h0", {0}}}, true, kStart, kStart}, now);
  };
  EXPECT_TRUE(restore(1, tenant("a", 40, 100)));
  EXPECT_TRUE(restore(2, tenant("a", 40, 100)));
  EXPECT_FALSE(restore(3, tenant("b", 30, 100)));
  EXPECT_NEAR(figures_of(policy, "a", now).used, 8, 1e-3);
  EXPECT_TRUE(policy.decide(kStart + Seconds(99)).decisions.empty());
  EXPECT_EQ(policy.decide(kStart + Seconds(100)).decisions.size(), 1U);
}

}  // namespace
}  // namespace gpurota::policy
