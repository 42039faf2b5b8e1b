// What only PostgreSQL does for the ledger. tests/e2e/test_postgres.py runs this with a server.
#include <future>

#include "scheduler/leader/database/schema.h"
#include "scheduler/leader/database/sqlite.h"
#include "scheduler/leader/ledger/ledger.h"
#include "scheduler/leader/service.h"
#include "tests/scheduler/leader/test_postgres.h"

namespace gpurota::leader {
namespace {

using test::contains;
using test::error_of;
using test::must;

class OnPostgres : public ::testing::Test {
 protected:
  void SetUp() override { empty_postgres(); }

  Ledger open() { return must(Ledger::open(locked_session(), directory.path() + "/saved")); }

  static void depose() {
    must(new_session()->read(
        fmt::format("SELECT pg_terminate_backend(pid) FROM pg_locks WHERE {}", Postgres::kIsLock), {}, {}));
  }

  TempDirectory directory = test::scratch();
};

TEST_F(OnPostgres, ADeposedLeaderCommitsNothing) {
  Ledger old = open();
  EXPECT_FALSE(must(new_session()->try_lock()));
  old.put_record("kind", "key", proto::HostInfo());
  ASSERT_EQ(old.records<proto::HostInfo>("kind").size(), 1);
  depose();
  Ledger next = open();
  EXPECT_FALSE(old.commit());
  EXPECT_TRUE(next.records<proto::HostInfo>("kind").empty());
  must(next.commit());
}

TEST_F(OnPostgres, ADeposedLeaderCannotEvenSayWhatItKnew) {
  Ledger old = open();
  must(old.commit());
  depose();
  const Ledger next = open();
  EXPECT_FALSE(old.commit());
}

TEST_F(OnPostgres, AFailedWriteUndoesTheOnesBeforeIt) {
  Ledger ledger = open();
  ledger.add_stint(1, proto::Stint(), {});
  ledger.add_stint(1, proto::Stint(), {});
  EXPECT_TRUE(contains(error_of(ledger.commit()), "duplicate key"));
  EXPECT_TRUE(open().stints(1, 10).empty());
}

TEST_F(OnPostgres, ATransactionMayBeLargerThanAnyBuffer) {
  Ledger ledger = open();
  proto::HostInfo host;
  host.set_name(std::string(4000, 'x'));
  for (int key = 0; key < 5000; ++key) ledger.put_record("kind", std::to_string(key), host);
  must(ledger.commit());
  EXPECT_EQ(ledger.records<proto::HostInfo>("kind").size(), 5000);
}

TEST_F(OnPostgres, CommitsAreDurableWhateverTheDefault) {
  const auto session =
      must(Postgres::connect({.address = postgres_address() + " options=-csynchronous_commit=off"}));
  EXPECT_EQ(must(session->read_number("SELECT count(*) WHERE current_setting('synchronous_commit') = 'on'")),
            1);
}

// The server waits for a standby that does not exist, but only in a session that asks it to.
TEST_F(OnPostgres, ACommitThatNoStandbyHasIsNotTakenAsDone) {
  const auto session = must(Postgres::connect(
      {.address = postgres_address() + " options='-csynchronous_commit=on -cclient_min_messages=error'",
       .patience = Seconds(120)}));
  const std::string cancel = fmt::format(
      "SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE pid = {} AND wait_event = 'SyncRep'",
      session->session());
  must(session->write("CREATE SCHEMA gpurota", {}));
  auto commit = std::async(std::launch::async, [&] { return session->commit(); });
  const auto administrator = new_session();
  while (commit.wait_for(std::chrono::milliseconds(5)) != std::future_status::ready)
    must(administrator->read_number(cancel));
  EXPECT_TRUE(contains(error_of(commit.get()), "synchronous standby"));
}

TEST_F(OnPostgres, LedgerTimeIgnoresTheNextLeadersClocks) {
  const Seconds start = monotonic_now();
  must(Service::open(open(), {.boot = "one"}, {Seconds(1000), 1.9e9}));
  must(new_session()->read("UPDATE format SET marked = marked - interval '100 seconds'", {}, {}));
  must(Service::open(open(), {.boot = "a day ahead"}, {Seconds(5), 1.9e9 + 86400}));
  must(Service::open(open(), {.boot = "a day behind"}, {Seconds(9e6), 1.9e9 - 86400}));
  const double passed = open().cluster().clock().ledger_at() - 1.9e9;
  EXPECT_GE(passed, 100);
  EXPECT_LE(passed, 101 + (monotonic_now() - start).count());
}

TEST_F(OnPostgres, AnEarlierFormatIsSavedAndMigratedAndALaterOneRefused) {
  const std::string path = directory.path() + "/version1";
  must(replace_file(path, must(read_file(LEDGER_FIXTURES "/version1.sqlite"))));
  {
    const auto session = locked_session();
    must(copy_ledger(*must(Sqlite::open(path)), *session));
    must(session->commit());
    ASSERT_EQ(must(session->format()), 1);
  }
  {
    Ledger ledger = open();
    EXPECT_EQ(ledger.live_jobs().size(), 2);
    EXPECT_TRUE(contains(ledger.secrets(3).SerializeAsString(), "LAB=seven"));
    ledger.put_record("kind", "key", proto::HostInfo());
    must(ledger.commit());
  }
  const auto saved = must(Sqlite::open(directory.path() + "/saved.format1"));
  EXPECT_EQ(must(saved->format()), 1);
  EXPECT_EQ(must(saved->read_number("SELECT count(*) FROM jobs")), 3);

  must(new_session()->read("UPDATE format SET version = 99", {}, {}));
  EXPECT_TRUE(contains(error_of(Ledger::open(locked_session(), path)), "format version 99"));
}

}  // namespace
}  // namespace gpurota::leader
