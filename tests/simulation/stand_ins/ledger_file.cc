// Stands in for the opening of the ledger's file. The SQL and SQLite are real, and the disk is not.

#include "tests/simulation/stand_ins/ledger_file.h"

#include "scheduler/leader/database/schema.h"
#include "scheduler/leader/database/sqlite.h"
#include "scheduler/leader/ledger/ledger.h"
#include "scheduler/leader/ledger/ledger_source.h"
#include "tests/simulation/world/world.h"

namespace gpurota {
namespace simulation {
namespace {

template <class T>
T must(Result<T>&& result) {
  if (!result) throw std::runtime_error(result.error().message);
  return *std::move(result);
}

leader::Sqlite& sqlite() {
  static const std::unique_ptr<leader::Sqlite> database = must(leader::Sqlite::open(":memory:"));
  return *database;
}

/// One leader's connection to it.
class Session final : public leader::Database {
 public:
  ~Session() override {
    if (sqlite().has_writes()) (void)sqlite().run_script("ROLLBACK");
  }

  [[nodiscard]] std::string name() const override { return "ledger.sqlite"; }
  Result<> read(std::string_view sql, const leader::Values& values, const leader::OnRow& on_row) override {
    return sqlite().read(sql, values, on_row);
  }
  Result<> write(std::string_view sql, const leader::Values& values) override {
    const Result<> written = sqlite().write(sql, values);
    if (!written) trace("the ledger refuses {}: {}", sql, written.error().message);
    return written;
  }
  [[nodiscard]] bool has_writes() const override { return sqlite().has_writes(); }
  Result<> freeze() override { return sqlite().freeze(); }
  Result<uint64_t> format() override { return sqlite().format(); }
  Result<> set_format(uint64_t version) override { return sqlite().set_format(version); }
  Result<> change_schema(std::string_view sql) override { return sqlite().change_schema(sql); }

  Result<> commit() override {
    if (!has_writes()) return {};
    here().act();
    const bool fails = here().disk.full > 0;
    if (fails && world().random.chance(0.8)) {
      reach("a commit failed");
      return fail("the disk is full");
    }
    TRY(sqlite().commit());
    world().on_commit();
    here().act();
    if (!fails) return {};
    reach("a commit failed, and was made all the same");
    return fail("the disk could not be synced");
  }
};

}  // namespace

leader::Database& ledger_file() { return sqlite(); }

void empty_ledger_file() {
  // Made before any run, so that the first is like the others.
  static const std::vector<std::string> statements = [] {
    must(leader::migrate(sqlite(), ""));
    std::vector<std::string> all;
    must(
        sqlite().read("SELECT name FROM sqlite_master WHERE type = 'table'", {}, [&](const leader::Row& row) {
          all.push_back(fmt::format("DELETE FROM {}", row.bytes(0)));
          return Result<>();
        }));
    return all;
  }();
  for (const std::string& statement : statements) must(sqlite().write(statement, {}));
  must(sqlite().commit());
}

}  // namespace simulation

Result<leader::Service> leader::open_service(const Config& config, std::unique_ptr<Postgres> /*session*/) {
  return Service::open(
      TRY(Ledger::open(std::make_unique<simulation::Session>(), "")),
      {.budgets_path = config.budgets, .boot = simulation::here().boot_id, .new_cluster_id = "cluster"},
      {monotonic_now(), unix_now()});
}

}  // namespace gpurota
