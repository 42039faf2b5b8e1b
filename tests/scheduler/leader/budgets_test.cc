// Budgets on a running leader.
#include "tests/scheduler/leader/test_cluster.h"

namespace gpurota::leader {
namespace {

using test::contains;

constexpr const char* kTwo = "accounts.a.share = 3\naccounts.b.share = 1\n";
constexpr const char* kManaged = R"(
accounts."lab" = {share = 1, managers = ["u2"]}
accounts."ops" = {share = 1}
accounts."lab/x" = {share = 1}
)";

proto::BudgetRevision running_budgets(TestCluster& cluster) {
  proto::Request request;
  request.mutable_show_budgets();
  return cluster.ask(request).budgets();
}

TEST(Budgets, TheFileSeedsOnlyTheFirstRevision) {
  TestCluster cluster(1, 1, kTwo);
  test::must(replace_file(cluster.options.budgets_path, "nonsense"));
  cluster.restart();
  EXPECT_EQ(running_budgets(cluster).revision(), 1);
  EXPECT_EQ(cluster.share("a").entitlement(), 0.75);
}

TEST(Budgets, AChangeIsLiveDurableLoggedAndMadeOnce) {
  TestCluster cluster(1, 1, kManaged);
  const auto request = apply_request(running_budgets(cluster).text() + "[accounts.'lab/y']\nshare = 3", "t");
  EXPECT_EQ(cluster.ask(request, 2).budgets().revision(), 2);
  EXPECT_EQ(cluster.share("lab/y").entitlement(), 0.375);
  cluster.restart();
  EXPECT_EQ(cluster.ask(request, 2).budgets().changes_size(), 1);
  EXPECT_EQ(cluster.share("lab/y").entitlement(), 0.375);
  proto::Request list;
  list.mutable_list_revisions();
  const proto::RevisionList log = cluster.ask(list).revisions();
  ASSERT_EQ(log.revisions_size(), 2);
  EXPECT_EQ(log.revisions(1).user(), "u2");
  EXPECT_EQ(log.revisions(1).changes(0).account(), "lab/y");
}

TEST(Budgets, AWrongStaleOrForbiddenChangeLeavesThemAsTheyWere) {
  TestCluster cluster(1, 1, kManaged);
  const std::string before = running_budgets(cluster).text();
  const std::string more = std::string(kManaged) + "accounts.'lab/y'.share = ";
  EXPECT_TRUE(contains(refusal_of(cluster.ask(apply_request(more + "-1"), 0)), "b.toml:5: share"));
  EXPECT_TRUE(contains(refusal_of(cluster.ask(apply_request("revision = 0" + more + "1"), 0)), "is stale"));
  EXPECT_TRUE(contains(refusal_of(cluster.ask(apply_request(more + "1"), 1)), "u1 manages no account"));
  EXPECT_TRUE(contains(refusal_of(cluster.ask(apply_request(more + "1\naccounts.z.share = 1"), 2)),
                       "changes share of 'z', but you manage only what is below lab"));
  proto::Request check = apply_request(more + "1");
  check.mutable_apply_budgets()->set_check_only(true);
  EXPECT_EQ(cluster.ask(check, 2).budgets().changes_size(), 1);
  EXPECT_EQ(running_budgets(cluster).text(), before);
}

TEST(Budgets, RemovingAnAccountLosesNoJobWindowOrHistory) {
  TestCluster cluster(1, 1, kTwo);
  const uint64_t running = cluster.submit(job_of(30, 20, "b"));
  const uint64_t waiting = cluster.submit(job_of(30, 20, "b"));
  EXPECT_TRUE(contains(cluster.ask(apply_request("accounts.a.share = 1"), 0).budgets().notes(0),
                       "the 2 that it has"));
  cluster.submit(job_of(5, 5, "a"));
  cluster.restart();
  cluster.run_for(100);
  const auto history = cluster.history();
  EXPECT_NEAR(history.at(running).job().stints(0).ran_s(), 20, 0.01);
  EXPECT_EQ(history.at(waiting).job().state(), proto::STATE_COMPLETED);
  EXPECT_EQ(history.at(waiting).job().spec().account(), "b");
  EXPECT_EQ(history.at(waiting).charged_gpu_seconds(), 0);
  cluster.ask(apply_request(kTwo), 0);
  EXPECT_NEAR(cluster.share("b").used(), 20, 0.01);
}

TEST(Budgets, AWaitingJobShowsAtOnceThatItsAccountHasLostItsShare) {
  TestCluster cluster(1, 1, kTwo);
  cluster.submit(job_of(100, 100, "a"));
  const uint64_t job = cluster.submit(job_of(5, 5, "b"));
  EXPECT_TRUE(cluster.show(job).allocated());
  cluster.ask(apply_request("accounts.a.share = 3\naccounts.b.share = 0"), 0);
  EXPECT_FALSE(cluster.show(job).allocated());
}

TEST(Budgets, AGrantEndsByItselfAtItsWallTime) {
  // 100 s after the cluster's start.
  TestCluster cluster(1, 1,
                      std::string(kTwo) + "accounts.b.grants = [{share = 2, until = 2030-03-17T17:48:20Z}]");
  cluster.now.wall += 50;
  cluster.run_for(49);
  EXPECT_EQ(cluster.share("b").entitlement(), 0.5);
  cluster.run_for(2);
  EXPECT_EQ(cluster.share("b").entitlement(), 0.25);
}

TEST(Budgets, BusyAccountsGetTheirSharesAcrossRestarts) {
  TestCluster cluster(1, 1, kTwo);
  for (const char* account : {"a", "a", "b", "b"}) cluster.submit(job_of(1e6, 2, account));
  for (int i = 0; i < 10; ++i) {
    cluster.run_for(21);
    cluster.restart();
  }
  EXPECT_NEAR(cluster.share("a").used() / 210, 0.75, 0.05);
  EXPECT_EQ(cluster.agents[0].yields_inside_windows, 0);
}

}  // namespace
}  // namespace gpurota::leader
