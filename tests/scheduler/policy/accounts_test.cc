#include "base/text.h"
#include "scheduler/policy/state/fair_tree.h"
#include "scheduler/policy/state/meter.h"
#include "tests/scheduler/policy/world.h"
#include "tests/support/testing.h"

namespace gpurota::policy {
namespace {

/// A tree built from paths, parents first.
class Tree {
 public:
  void add(std::string_view path, double share, double usage) {
    const int index = static_cast<int>(nodes_.size());
    nodes_[index_.at(std::string(parent_account(path)))].children.push_back(index);
    nodes_.push_back({.share = share, .usage = usage});
    index_.emplace(path, index);
    while (!path.empty()) {
      path = parent_account(path);
      nodes_[index_.at(std::string(path))].usage += usage;
    }
  }

  int rank(const std::string& path) {
    rank_fair_tree(nodes_);
    return nodes_[index_.at(path)].rank;
  }

 private:
  std::vector<FairTreeNode> nodes_{1};
  std::map<std::string, int> index_{{"", 0}};
};

TEST(FairTree, RanksDepthFirstAndTiesShareARank) {
  Tree tree;
  for (const char* branch : {"busy", "calm"}) tree.add(branch, 1, 0);
  tree.add("busy/idle", 1, 0);
  tree.add("busy/hog", 1, 90);
  tree.add("calm/x", 1, 5);
  tree.add("calm/y", 3, 15);
  tree.add("calm/z", 1, 20);
  tree.add("unfunded", 0, 0);
  EXPECT_EQ(tree.rank("calm/x"), 6);
  EXPECT_EQ(tree.rank("calm/y"), 6);
  EXPECT_EQ(tree.rank("calm/z"), 4);
  EXPECT_EQ(tree.rank("busy/idle"), 3);
  EXPECT_EQ(tree.rank("busy/hog"), 2);
  EXPECT_EQ(tree.rank("unfunded"), 1);
}

TEST(FairTree, GivesTheRanksOfSlurmsOwnTest) {
  const auto table = read_file(GPUROTA_SHARED_DIR "/scenarios/fair-tree.md");
  if (!table) GTEST_SKIP() << "the table of ranks is not here: " << table.error().message;
  Tree tree;
  std::map<std::string, int> ranks;
  for (const std::string_view line : split(*table, "\n")) {
    const auto cells = split(line, "|");
    if (cells.size() != 4 || !parse_number<int>(split(cells[1], ", ").at(0))) continue;
    const auto paths = split(cells[0], ", ");
    for (size_t i = 0; i < paths.size(); ++i) {
      const auto number = [&](size_t cell) {
        const auto numbers = split(cells[cell], ", ");
        return numbers.empty() ? 0 : parse_number<int>(numbers.at(i)).value();
      };
      tree.add(paths[i], number(1), number(2));
      if (number(3) > 0) ranks.emplace(paths[i], number(3));
    }
  }
  // The table gives only the totals of this branch.
  tree.add("aD", 50, 0);
  for (int leaf = 0; leaf < 6; ++leaf) tree.add(fmt::format("aD/u{}", leaf), 1, leaf == 0 ? 110 : 0);
  ASSERT_EQ(ranks.size(), 15U);
  for (const auto& [path, rank] : ranks) EXPECT_EQ(tree.rank(path), rank) << path;
}

TEST(Meter, ForgetsWhatSlidesOutOfTheLookback) {
  const auto at = [](double now) { return Lookback{kStart + Seconds(now - 100), kStart + Seconds(now)}; };
  Meter meter;
  meter.add_rate(2, at(0).to, at(0));
  meter.add_rate(-2, at(30).to, at(30));
  EXPECT_EQ(meter.total(at(50)), 60);
  EXPECT_EQ(meter.total(at(110)), 40);
  EXPECT_EQ(meter.total(at(131)), 0);
}

TEST(Accounts, EntitlementsMultiplyAndOwedFollowsDemand) {
  World world(shares({{"a", 3}, {"a/x", 1}, {"a/y", 2}, {"a-b", 1}}), {host("h0", 8)});
  world.submit(job("a/x", 4, 500));
  world.submit(job("a/y", 1, 50));
  world.submit(job("a-b", 1, 0));
  world.run(100);
  const std::vector<AccountFigures> all = world.policy.accounts(world.now);
  ASSERT_EQ(all.size(), 4U);
  EXPECT_EQ(all[1].account, "a/x");
  EXPECT_DOUBLE_EQ(all[1].entitled_gpus, 2);
  EXPECT_NEAR(all[1].used, 400, 1e-3);
  EXPECT_NEAR(all[1].committed, 1600, 1e-3);
  EXPECT_NEAR(all[1].owed, 200, 1e-3);
  EXPECT_NEAR(all[0].used, 500, 1e-3);
  EXPECT_NEAR(all[0].delivered, 300, 1e-3);
  EXPECT_EQ(all[3].used, 0);
  EXPECT_EQ(all[3].unallocated_gpus, 1);
}

TEST(Accounts, CrossingACapCutsNoWindowAndFundingReturnsAsUsageSlides) {
  Budgets budgets = shares({{"a", 1}, {"a/x", 1}});
  budgets.accounts["a"].cap_gpu_hours = 50.0 / 3600;
  budgets.lookback = Seconds(1000);
  World world(budgets, {host("h0", 2)});
  const JobId first = world.submit(job("a/x", 1, 100));
  const JobId second = world.submit(job("a/x", 1, 100), 500);
  world.run(99);
  EXPECT_TRUE(world[first].allocated);
  EXPECT_TRUE(world.runs(second) && !world[second].allocated);
  world.run(900);
  EXPECT_FALSE(world[first].allocated);
  EXPECT_NEAR(figures_of(world.policy, "a", world.now).used, 100, 1e-3);
  world.run(80);
  EXPECT_TRUE(world[first].allocated);
}

TEST(Accounts, AGrantCountsUntilItEnds) {
  Budgets budgets = shares({{"a", 1}, {"b", 1}});
  budgets.accounts["a"].grants.push_back({.share = 2, .until = kStart + Seconds(1000)});
  World world(budgets, {host("h0", 4)});
  for (int i = 0; i < 8; ++i) world.submit(job(i < 4 ? "a" : "b", 1, 10));
  world.run(1000);
  const double granted = world.gpu_seconds("a");
  EXPECT_NEAR(granted, 3000, 150);
  world.run(1000);
  EXPECT_NEAR(world.gpu_seconds("a") - granted, 2000, 150);
}

TEST(Accounts, JobsOfARemovedAccountKeepTheirWindowAndThenRunUnallocated) {
  World world(shares({{"a", 1}, {"b", 1}}), {host("h0", 1)});
  const JobId orphan = world.submit(job("a", 1, 100), 150);
  world.run(10);
  world.policy.set_budgets(shares({{"b", 1}}), world.now);
  const JobId funded = world.submit(job("b", 1, 10), 200);
  world.run(200);
  EXPECT_EQ(world[funded].starts, std::vector<double>{101});
  EXPECT_TRUE(test::contains(world.why(orphan).reason, "a is not an account"));
  world.run(200);
  EXPECT_EQ(world[orphan].state, WorldJob::kEnded);
  EXPECT_FALSE(world[orphan].allocated);
}

TEST(Restart, ARebuiltPolicyHasTheSameFiguresAndKeepsTheWindow) {
  const Budgets budgets = shares({{"a", 1}, {"b", 1}});
  World world(budgets, {host("h0", 1)});
  world.submit(job("a", 1, 100), 40);
  world.run(50);
  const JobId running = world.submit(job("a", 1, 100));
  world.run(10);
  const JobId waiting = world.submit(job("b", 1, 100));
  world.run(10);

  const Time now = world.now;
  Policy rebuilt(budgets, now);
  rebuilt.set_host(host("h0", 1), now);
  rebuilt.restore_usage({"a", "u1", "", 1, kStart, kStart + Seconds(40)}, now);
  for (const OwedRecord& record : world.policy.take_owed(now)) rebuilt.restore_owed(record, now);
  for (const JobId id : {running, waiting}) rebuilt.add_job(world[id].spec, now);
  const Stint stint{world[running].placement, true, world[running].began, world[running].began};
  ASSERT_TRUE(rebuilt.restore_stint(running, stint, now));
  EXPECT_FALSE(rebuilt.restore_stint(waiting, stint, now));
  for (const char* account : {"a", "b"}) {
    const AccountFigures before = figures_of(world.policy, account, now);
    const AccountFigures after = figures_of(rebuilt, account, now);
    EXPECT_GT(before.owed, 0);
    EXPECT_NEAR(after.owed, before.owed, 1e-3);
    EXPECT_NEAR(after.used, before.used, 1e-3);
    EXPECT_NEAR(after.committed, before.committed, 1e-3);
  }
  EXPECT_TRUE(rebuilt.decide(kStart + Seconds(149)).decisions.empty());
  const Plan plan = rebuilt.decide(kStart + Seconds(150));
  ASSERT_EQ(plan.decisions.size(), 1U);
  EXPECT_EQ(plan.decisions[0].for_job, waiting);
}

TEST(Restart, TheLeastServedAccountGoesFirst) {
  World world(shares({{"a", 1}, {"b", 1}}), {host("h0", 1)});
  world.policy.restore_usage({"a", "u1", "", 1, kStart - Seconds(500), kStart - Seconds(100)}, kStart);
  world.submit(job("a", 1, 100));
  const JobId rested = world.submit(job("b", 1, 100));
  world.run(1);
  EXPECT_TRUE(world.runs(rested));
}

}  // namespace
}  // namespace gpurota::policy
