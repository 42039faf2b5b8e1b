// What `top` and Prometheus are told of a cluster, where that is too large for an end-to-end test.
#include <set>

#include "base/text.h"
#include "proto/framing.h"
#include "scheduler/leader/views/metrics.h"
#include "tests/scheduler/leader/test_cluster.h"

namespace gpurota::leader {
namespace {

using test::contains;

proto::Overview overview_of(TestCluster& cluster, uint32_t queue, const std::string& after = "") {
  proto::Request request;
  request.mutable_overview()->set_queue(queue);
  request.mutable_overview()->set_after(after);
  return cluster.ask(request).overview();
}

std::string scrape(TestCluster& cluster, bool commits = true) {
  metrics::Page page;
  write_metrics(
      [&](const auto& look) {
        look(cluster.service->state(cluster.now));
        return commits;
      },
      page);
  return page.text();
}

TEST(Overview, TheAccountThatHasHadLeastIsFirstInLineAndStartsFirst) {
  TestCluster cluster(1, 1, "[accounts.a]\nshare = 1\n[accounts.b]\nshare = 1\n");
  cluster.submit(job_of(600, 600, "a"));
  const uint64_t filler = cluster.submit(job_of(600, 0, "b"));
  const uint64_t served = cluster.submit(job_of(600, 600, "a"));
  cluster.run_for(100);
  const uint64_t starved = cluster.submit(job_of(600, 600, "b"));

  const proto::Overview view = overview_of(cluster, 10);
  std::vector<uint64_t> order;
  for (const proto::JobGlance& job : view.queue()) order.push_back(job.id());
  ASSERT_EQ(order, (std::vector{starved, served, filler}));
  EXPECT_NEAR(view.now() - view.queue(1).since(), 100, 1);
  EXPECT_EQ(overview_of(cluster, 1).queue_size(), 1);
  EXPECT_EQ(overview_of(cluster, 1).waiting_jobs(), 3U);
  EXPECT_TRUE(contains(scrape(cluster), "\ngpurota_longest_wait_seconds 100"));
  cluster.run_for(550);
  EXPECT_EQ(cluster.state_of(starved), "running");
}

TEST(Overview, AClusterThatIsTooLargeForOneAnswerComesInPages) {
  constexpr size_t kHosts = 20;
  TestCluster cluster(0);
  for (size_t i = 0; i < kHosts; ++i) cluster.add_host(8, std::string(10000, 'x'));
  cluster.settle();
  std::multiset<std::string> names;
  int pages = 0;
  for (bool more = true; more; ++pages) {
    const proto::Overview view = overview_of(cluster, 0, names.empty() ? "" : *names.rbegin());
    EXPECT_LT(view.ByteSizeLong(), proto::kMaxFrame);
    for (const proto::HostGlance& host : view.hosts()) names.insert(host.name());
    more = view.more();
  }
  EXPECT_EQ(pages, 2);
  EXPECT_EQ(names.size(), kHosts);
}

TEST(Metrics, TheSeriesDoNotGrowWithJobsUsersOrAccounts) {
  std::string budgets = "[accounts.a]\nshare = 1\n[accounts.z]\nshare = 1\n";
  for (int i = 0; i < 1100; ++i) budgets += fmt::format("[accounts.\"a/{}\"]\nshare = 1\n", i);
  TestCluster cluster(1, 1, budgets);
  const std::string before = scrape(cluster);
  EXPECT_TRUE(contains(before, "\ngpurota_accounts_left_out 102"));
  EXPECT_TRUE(contains(before, "gpurota_account_funded{account=\"z\",leaf=\"true\"} 1"));
  for (uint32_t uid = 1; uid <= 5; ++uid) cluster.submit(job_of(600, 600, "z"), uid);
  const std::string after = scrape(cluster);
  EXPECT_TRUE(contains(after, "\ngpurota_waiting_jobs 4"));
  EXPECT_EQ(split(after, "\n").size(), split(before, "\n").size());
}

TEST(Metrics, ALeaderThatCannotCommitSaysOnlyThatItDoesNotLead) {
  TestCluster cluster;
  const std::string text = scrape(cluster, false);
  EXPECT_TRUE(contains(text, "\ngpurota_leader_active 0"));
  EXPECT_FALSE(contains(text, "gpurota_gpus"));
}

}  // namespace
}  // namespace gpurota::leader
