#include "scheduler/leader/database/schema.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdio>

#include "base/files.h"
#include "base/log.h"
#include "base/text.h"
#include "scheduler/leader/database/sqlite.h"

namespace gpurota::leader {
namespace {

struct Migration {
  std::string_view statements;
  std::string_view new_tables;
};

/// Each takes a ledger from the format that is its index to the next. To change a table, add one.
constexpr std::array<Migration, kLedgerFormat> kMigrations{{
    {R"(
CREATE TABLE cluster (one INTEGER PRIMARY KEY CHECK (one = 1), record BLOB NOT NULL);
CREATE TABLE hosts (name BLOB PRIMARY KEY, record BLOB NOT NULL);
CREATE TABLE jobs (id INTEGER PRIMARY KEY, uid INTEGER NOT NULL, token BLOB, live INTEGER NOT NULL,
                   record BLOB NOT NULL, UNIQUE (uid, token));
CREATE INDEX live_jobs ON jobs (id) WHERE live = 1;
CREATE TABLE environments (job INTEGER PRIMARY KEY, record BLOB NOT NULL);
CREATE TABLE stints (job INTEGER NOT NULL, incarnation INTEGER NOT NULL, record BLOB NOT NULL,
                     PRIMARY KEY (job, incarnation)) WITHOUT ROWID;
CREATE TABLE usage (job INTEGER NOT NULL, incarnation INTEGER NOT NULL, account BLOB NOT NULL,
                    "user" BLOB NOT NULL, gpu_type BLOB NOT NULL, gpus REAL NOT NULL,
                    from_at REAL NOT NULL, to_at REAL NOT NULL);
CREATE INDEX usage_by_end ON usage (to_at);
CREATE TABLE owed (period_at REAL NOT NULL, account BLOB NOT NULL, from_at REAL NOT NULL, to_at REAL NOT NULL,
                   gpu_seconds REAL NOT NULL, PRIMARY KEY (period_at, account)) WITHOUT ROWID;
CREATE TABLE budgets (revision INTEGER PRIMARY KEY, uid INTEGER NOT NULL, token BLOB, record BLOB NOT NULL,
                      UNIQUE (uid, token)))",
     "cluster hosts jobs environments stints usage owed budgets"},
    // Release 0.1.0 gave the index a condition that PostgreSQL has no way to spell.
    {R"(
CREATE TABLE records (kind BLOB NOT NULL, key BLOB NOT NULL, record BLOB NOT NULL,
                      PRIMARY KEY (kind, key)) WITHOUT ROWID;
DROP INDEX live_jobs;
CREATE INDEX live_jobs ON jobs (id) WHERE live = 1)",
     "records"},
}};

std::vector<std::string_view> tables_of(uint64_t format) {
  std::vector<std::string_view> tables;
  for (uint64_t step = 0; step < format; ++step) {
    for (const std::string_view table : split(kMigrations.at(step).new_tables, " ")) tables.push_back(table);
  }
  return tables;
}

Result<> advance(Database& database, uint64_t from, uint64_t to) {
  for (uint64_t step = from; step < to; ++step) {
    for (const std::string_view sql : split(kMigrations.at(step).statements, ";")) {
      TRY(database.change_schema(sql));
    }
  }
  return database.set_format(to);
}

Result<> copy_table(Database& from, Database& to, std::string_view table) {
  std::string insert;
  return from.read(fmt::format("SELECT * FROM {}", table), {}, [&](const Row& row) {
    if (insert.empty()) {
      const std::vector<std::string_view> marks(row.values.size(), "?");
      insert = fmt::format("INSERT INTO {} VALUES ({})", table, join(marks, ", "));
    }
    return to.write(insert, row.values);
  });
}

}  // namespace

Result<uint64_t> known_format(Database& database) {
  const uint64_t format = TRY(database.format());
  if (format <= kLedgerFormat) return format;
  return Error{fmt::format("it has format version {}, but this gpurota reads version {}; upgrade gpurota",
                           format, kLedgerFormat),
               ENOTSUP};
}

Result<> migrate(Database& database, const std::string& backup_prefix) {
  const uint64_t format = TRY(known_format(database));
  if (format == kLedgerFormat) return {};
  if (format > 0) {
    // An earlier copy may be from before a return to the old release, and so be out of date.
    const std::string path = fmt::format("{}.format{}", backup_prefix, format);
    TRY(remove_tree(path));
    TRY(save_ledger(database, path));
    log::info("the ledger goes from format {} to {}; what it was is saved in {}", format, kLedgerFormat,
              path);
  }
  TRY(advance(database, format, kLedgerFormat));
  return database.commit();
}

Result<> copy_ledger(Database& from, Database& to) {
  const uint64_t format = TRY(known_format(from));
  if (format == 0) return fail("{} holds no ledger", from.name());
  for (const std::string_view table : tables_of(TRY(known_format(to)))) {
    TRY(to.change_schema(fmt::format("DROP TABLE {}", table)));
  }
  TRY(advance(to, 0, format));
  for (const std::string_view table : tables_of(format)) TRY(copy_table(from, to, table));
  return {};
}

Result<> write_ledger_file(const std::string& path, const std::function<Result<>(Database&)>& fill) {
  if (path_exists(path)) return fail("{} already exists; remove it, or give another name", path);
  const TempDirectory beside = TRY(TempDirectory::create(path + ".part-"));
  const std::string part = beside.path() + "/ledger";
  {
    const auto file = TRY(Sqlite::open_or_create(part));
    TRY(file->run_script("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF"));
    TRY(fill(*file));
    TRY(file->commit());
  }
  TRY(sync_path(part));
  // Not every file system has both ways to refuse an existing name.
  if (::renameat2(AT_FDCWD, part.c_str(), AT_FDCWD, path.c_str(), RENAME_NOREPLACE) != 0 &&
      ::link(part.c_str(), path.c_str()) != 0) {
    return fail_errno("cannot make {}", path);
  }
  return sync_path(parent_of(path));
}

Result<> save_ledger(Database& from, const std::string& path) {
  return write_ledger_file(path, [&](Database& file) { return copy_ledger(from, file); });
}

}  // namespace gpurota::leader
