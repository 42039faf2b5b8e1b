// Seeded properties. The world itself checks every decision: no GPU given twice, no window cut, and more.
#include <random>

#include "tests/scheduler/policy/world.h"
#include "tests/support/testing.h"

namespace gpurota::policy {
namespace {

/// GPUROTA_SEEDS=1000 searches further.
int seeds(int usual) {
  const char* wanted = std::getenv("GPUROTA_SEEDS");
  return wanted != nullptr ? std::atoi(wanted) : usual;
}

class Dice {
 public:
  explicit Dice(int seed, bool with_tenants = false) : shares_gpus(with_tenants), engine_(seed) {}

  const bool shares_gpus;

  int below(size_t limit) { return static_cast<int>(engine_() % limit); }
  bool one_in(int times) { return below(times) == 0; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

 private:
  std::mt19937 engine_;
};

Budgets random_budgets(Dice& dice) {
  const auto share = [&] { return dice.pick({1e-3, 1.0, 2.0, 5.0, 1e3}); };
  return shares({{"a", share()}, {"a/x", share()}, {"a/y", share()}, {"b", share()}, {"c", share()}});
}

HostSpec random_host(Dice& dice, int index) {
  HostSpec spec =
      host(fmt::format("h{}", index), dice.pick({2, 4, 4, 8}), dice.pick({"H100", "H100", "A100"}));
  if (!dice.shares_gpus) return spec;
  // Fewer GPUs, so that tenants contend for them.
  spec.gpus.resize(spec.gpus.size() / 2);
  if (dice.one_in(3)) spec.gpus[0].memory = gibibytes(40);
  return spec;
}

JobSpec random_job(Dice& dice) {
  JobSpec spec = job(dice.pick({"a/x", "a/y", "b", "c"}), dice.pick({1, 1, 1, 2, 3, 4, 8, 10}),
                     dice.pick({0.0, 20.0, 50.0, 200.0}));
  spec.user = dice.pick({"u1", "u2", "u3"});
  spec.suspend_cost = Seconds(dice.pick({0.0, 0.5, 3.0}));
  spec.resume_cost = Seconds(dice.pick({0.0, 0.5, 3.0}));
  spec.may_move = dice.one_in(2);
  spec.priority = dice.below(3);
  if (spec.gpus <= 2 && dice.one_in(4))
    spec.job_class = dice.pick({JobClass::kDebug, JobClass::kInteractive});
  if (dice.one_in(5)) spec.gpu_type = "h100";
  if (dice.one_in(5)) spec.cpus = dice.pick({1, 12, 24});
  if (dice.one_in(5)) spec.memory = gibibytes(dice.pick({10, 100, 200}));
  if (dice.one_in(10)) spec.required_host = "h0";
  if (!dice.shares_gpus) return spec;
  if (!dice.one_in(3)) {
    spec.gpus = dice.pick({1, 1, 1, 2, 3});
    spec.weight = dice.pick({1, 10, 25, 50, 50, 75, 99});
  }
  if (spec.weight < 100 || dice.one_in(4)) spec.gpu_memory = gibibytes(dice.pick({1, 10, 10, 30, 40, 70}));
  return spec;
}

std::vector<HostSpec> random_hosts(Dice& dice) {
  std::vector<HostSpec> hosts;
  for (int index = dice.below(4); index >= 0; --index) hosts.push_back(random_host(dice, index));
  return hosts;
}

void disturb(World& world, Dice& dice, const std::vector<HostSpec>& hosts) {
  const JobId some_job = 1 + dice.below(world.jobs.size());
  HostSpec some_host = hosts[dice.below(hosts.size())];
  Budgets budgets = random_budgets(dice);
  switch (dice.below(12)) {
    case 0:
      return world.cancel(some_job);
    case 1:
      return world.hold(some_job, world.now + Seconds(dice.below(100)));
    case 2:
      some_host.open = dice.one_in(2);
      some_host.gpus[0].available = dice.one_in(2);
      return world.set_host(some_host);
    case 3:
      return world.remove_host(some_host.name);
    case 4:
    case 5:
      return world.set_host(some_host);
    case 6:
      if (dice.one_in(2)) budgets.accounts.erase("b");
      if (dice.one_in(2)) budgets.accounts["a"].cap_gpu_hours = 0.1;
      if (dice.one_in(2)) budgets.charge_rates["a100"] = dice.pick({0.0, 0.5});
      budgets.lookback = Seconds(dice.pick({60, 86400}));
      return world.policy.set_budgets(budgets, world.now);
    default:
      std::ignore = world.policy.explain(some_job, world.now);
      std::ignore = world.policy.preview(random_job(dice), world.now);
  }
}

/// Each runs without tenants, and with them.
using MixedProperty = testing::TestWithParam<bool>;
INSTANTIATE_TEST_SUITE_P(Gpus, MixedProperty, testing::Bool(),
                         [](const auto& run) { return run.param ? "Shared" : "Whole"; });

TEST_P(MixedProperty, TheContractHoldsWhateverHappensAndEveryFeasibleJobEndsAfterwards) {
  for (int seed = 0; seed < seeds(150); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Dice dice(seed, GetParam());
    const std::vector<HostSpec> hosts = random_hosts(dice);
    World world(random_budgets(dice), hosts,
                dice.pick({Order::kFair, Order::kFair, Order::kFairTree, Order::kPriority}));
    world.same_gpus = dice.one_in(3);
    world.refuses = [&](const Decision&) { return dice.one_in(6); };
    world.start_fails = [&] { return dice.one_in(10); };
    for (int step = 0; step < 40; ++step) {
      world.submit(random_job(dice), 1 + dice.below(300));
      disturb(world, dice, hosts);
      if (!dice.one_in(4)) world.run(dice.below(40));
    }
    for (const HostSpec& spec : hosts) world.set_host(spec);
    const auto unfinished = [&] {
      return std::find_if(world.jobs.begin(), world.jobs.end(), [&](const auto& entry) {
        return entry.second.state != WorldJob::kEnded && !world.policy.impossible(entry.second.spec);
      });
    };
    while (unfinished() != world.jobs.end() && world.now < kStart + Seconds(1e5)) world.run(500);
    ASSERT_TRUE(unfinished() == world.jobs.end())
        << unfinished()->first << ": " << world.why(unfinished()->first).reason;
    EXPECT_LT(world.rounds, 10 * (world.now - kStart).count()) << "the policy spins";
  }
}

TEST_P(MixedProperty, EveryFeasibleFundedJobRunsAmongJobsThatNeverEnd) {
  for (int seed = 0; seed < seeds(40); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Dice dice(seed, GetParam());
    World world(shares({{"a", 4}, {"a/x", 1}, {"a/y", 3}, {"b", 1}, {"c", 5}}), random_hosts(dice));
    for (int i = 0; i < 16; ++i) {
      JobSpec spec = random_job(dice);
      spec.priority = 0;
      if (spec.job_class == JobClass::kDebug) spec.job_class = JobClass::kBatch;
      if (!world.policy.impossible(spec)) world.submit(spec);
      world.run(dice.below(50));
    }
    const auto unserved = [&] {
      return std::find_if(world.jobs.begin(), world.jobs.end(), [](const auto& entry) {
        return entry.second.spec.window > Seconds(0) && entry.second.starts.empty();
      });
    };
    while (unserved() != world.jobs.end() && world.now < kStart + Seconds(1e5)) world.run(500);
    ASSERT_TRUE(unserved() == world.jobs.end())
        << unserved()->first << ": " << world.why(unserved()->first).reason;
  }
}

TEST_P(MixedProperty, PreemptionSettles) {
  for (int seed = 0; seed < seeds(100); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Dice dice(seed, GetParam());
    World world(random_budgets(dice), random_hosts(dice));
    for (int i = 0; i < 20; ++i) {
      JobSpec spec = random_job(dice);
      if (spec.window > Seconds(0)) spec.window = Seconds(28800);
      world.submit(spec);
      world.run(1);
    }
    // Nothing arrives and no window ends, so only unallocated jobs can go, and soon none does.
    world.run(2000);
    const int settled = world.preemptions();
    EXPECT_LE(settled, 40);
    world.run(20000);
    EXPECT_EQ(world.preemptions(), settled);
  }
}

/// The part of two hosts that account `a` gets against a rival with an equal share.
double share_won(int seed, int gpus, double work_s, int users, int jobs) {
  Dice dice(seed);
  World world(shares({{"a", 1}, {"b", 1}}), {host("h0", 4), host("h1", 4)});
  world.parks = false;
  const double window = dice.pick({100.0, 200.0});
  for (int i = 0; i < 4; ++i) world.submit(job("b", dice.pick({2, 4}), window));
  for (int i = 0; i < jobs; ++i) {
    JobSpec spec = job("a", gpus, window);
    spec.user = fmt::format("u{}", i % users);
    world.submit(spec, work_s);
  }
  world.run(10000);
  return world.gpu_seconds("a") / world.gpu_seconds("");
}

TEST(Property, SplittingWorkIntoManyJobsGainsNothing) {
  for (int seed = 0; seed < seeds(4); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    const double whole = share_won(seed, 4, 1e5, 1, 2);
    EXPECT_NEAR(whole, 0.5, 0.03);
    EXPECT_LE(share_won(seed, 1, 1e5, 1, 64), whole + 0.02) << "narrow jobs";
    EXPECT_LE(share_won(seed, 4, 80, 1, 200), whole + 0.02) << "short jobs";
    EXPECT_LE(share_won(seed, 2, 300, 20, 120), whole + 0.02) << "many users";
  }
}

}  // namespace
}  // namespace gpurota::policy
