// The ledger's guarantees, its records and its formats.
#include "scheduler/leader/ledger/ledger.h"

#include "scheduler/leader/database/postgres.h"
#include "scheduler/leader/database/sqlite.h"
#include "tests/scheduler/leader/test_cluster.h"

namespace gpurota::leader {
namespace {

using test::contains;
using test::error_of;
using test::must;

proto::HostInfo host_named(const std::string& name) {
  proto::HostInfo host;
  host.set_name(name);
  return host;
}

constexpr const char* kFailWrites =
    "CREATE TRIGGER broken BEFORE UPDATE ON cluster BEGIN SELECT RAISE(FAIL, 'disk is full'); END";

TEST(Ledger, TheEpochRisesAndTheClusterStays) {
  TestCluster cluster;
  cluster.restart();
  cluster.settle();
  ASSERT_EQ(cluster.greetings.size(), 2);
  EXPECT_GT(cluster.greetings[1].epoch(), cluster.greetings[0].epoch());
  EXPECT_EQ(cluster.greetings[1].welcome().cluster(), "cluster1");
}

TEST(Ledger, ANewerOrForeignFileIsRefused) {
  TestCluster cluster;
  cluster.kill_leader();
  cluster.sql("PRAGMA user_version = 99");
  EXPECT_TRUE(contains(error_of(Ledger::open(cluster.ledger_path)), "format version 99"));
  cluster.sql("PRAGMA application_id = 1");
  EXPECT_TRUE(contains(error_of(Ledger::open(cluster.ledger_path)), "some other program's"));
}

TEST(Ledger, AFailedWriteIsUndoneAndNothingOfItIsSent) {
  TestCluster cluster;
  cluster.sql(kFailWrites);
  const proto::Failure failure = cluster.ask(submit_request(job_of(5), "t")).failure();
  EXPECT_EQ(failure.kind(), proto::Failure::UNAVAILABLE);
  EXPECT_TRUE(contains(failure.message(), "disk is full"));
  EXPECT_EQ(cluster.agents[0].starts_tried, 0);
  cluster.sql("DROP TRIGGER broken");
  cluster.restart();
  cluster.run_for(10);
  EXPECT_EQ(cluster.agents[0].starts_tried, 0);
  EXPECT_EQ(cluster.ask(submit_request(job_of(5), "t")).submitted().job().id(), 1);
}

TEST(Ledger, ReportsOfProgressAreNotWritten) {
  TestCluster cluster;
  const uint64_t job = cluster.submit(job_of(100, 50));
  cluster.sql(kFailWrites);
  cluster.run_for(5);
  cluster.agents[0].report_all(cluster.now);
  EXPECT_NEAR(cluster.show(job).ran_s(), 5, 0.01);
  EXPECT_EQ(cluster.ledger_failures, 0);
}

TEST(LedgerRecords, AreKeptByKindAndKey) {
  const TempDirectory directory = test::scratch();
  const std::string path = directory.path() + "/ledger";
  Ledger ledger = must(Ledger::open(path));
  ledger.put_record("drain", "b", host_named("old"));
  ledger.put_record("drain", "b", host_named("new"));
  ledger.put_record("drain", "", host_named("first"));
  ledger.put_record("drain", "c", host_named("dropped"));
  ledger.put_record("token", "c", host_named("other kind"));
  ledger.drop_record("drain", "c");
  ledger.put_host(host_named("gone"));
  ledger.put_host(host_named("kept"));
  ledger.drop_host("gone");
  must(ledger.commit());

  Ledger again = must(Ledger::open(path));
  const auto drains = again.records<proto::HostInfo>("drain");
  ASSERT_EQ(drains.size(), 2);
  EXPECT_EQ(drains[0].second.name(), "first");
  EXPECT_EQ(drains[1].first, "b");
  EXPECT_EQ(drains[1].second.name(), "new");
  EXPECT_EQ(again.records<proto::HostInfo>("token").size(), 1);
  EXPECT_EQ(again.record<proto::HostInfo>("drain", "b").value_or(proto::HostInfo()).name(), "new");
  EXPECT_FALSE(again.record<proto::HostInfo>("drain", "a"));
  EXPECT_FALSE(again.record<proto::HostInfo>("token", ""));
  ASSERT_EQ(again.hosts().size(), 1);
  EXPECT_EQ(again.hosts()[0].name(), "kept");
}

// Release 0.1.0 wrote the file: job 1 has completed, 2 is running, 3 waits, and the budgets changed once.
TEST(LedgerFormats, Version1OpensWhole) {
  TestCluster cluster(0);
  cluster.kill_leader();
  cluster.ledger_path += "-1";
  must(replace_file(cluster.ledger_path, must(read_file(LEDGER_FIXTURES "/version1.sqlite"))));
  {
    Ledger ledger = must(Ledger::open(cluster.ledger_path));
    cluster.now.wall = ledger.cluster().clock().wall() + 10;
    EXPECT_EQ(ledger.latest_budgets().value_or(proto::BudgetRevision()).revision(), 2);
    EXPECT_TRUE(contains(ledger.secrets(3).SerializeAsString(), "LAB=seven"));
    ledger.put_record("drain", "host0", host_named("host0"));
    ledger.drop_record("drain", "host0");
    must(ledger.commit());
  }
  cluster.start_leader();
  cluster.agents.emplace_back("login", 0, "");
  cluster.connect(cluster.agents.back());
  EXPECT_EQ(cluster.state_of(1), "completed");
  EXPECT_EQ(cluster.show(2).host(), "host0");
  EXPECT_EQ(cluster.state_of(3), "pending");
  EXPECT_NEAR(cluster.share("a").used(), 1.062, 0.001);
  EXPECT_EQ(cluster.submit(job_of(1, 0, "a")), 4);

  const auto saved = must(Sqlite::open(cluster.ledger_path + ".format1"));
  EXPECT_EQ(must(saved->format()), 1);
  EXPECT_EQ(must(saved->read_number("SELECT count(*) FROM jobs")), 3);
}

TEST(LedgerKeys, ATokenTooLongToIndexIsRefused) {
  TestCluster cluster;
  const std::string token(3000, 't');
  for (const auto& request : {submit_request(job_of(1), token), apply_request("accounts.a.share = 1", token)})
    EXPECT_EQ(refusal_of(cluster.ask(request, 0)), "the request's token is too long");
}

TEST(PostgresAddress, APasswordIsFoundHoweverItIsWritten) {
  for (const char* address : {"host=a password=x", "PASSWORD = x", "sslpassword='x'", "postgresql://u:x@a/d",
                              "postgres://u:x/y@a", "postgresql://a/d?password=x"}) {
    EXPECT_TRUE(has_password(address)) << address;
  }
  for (const char* address : {"host=a passfile=/etc/password", "postgresql://u@a:5432,b:5432/d",
                              "postgresql://a:5432/d?user=u@realm"}) {
    EXPECT_FALSE(has_password(address)) << address;
  }
}

}  // namespace
}  // namespace gpurota::leader
