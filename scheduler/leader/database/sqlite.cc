#include "scheduler/leader/database/sqlite.h"

#include <fcntl.h>
#include <sqlite3.h>

#include "base/files.h"

namespace gpurota::leader {
namespace {

constexpr int kBusyMilliseconds = 2000;

int bind(sqlite3_stmt* statement, int index, const Value& value) {
  if (const auto* integer = std::get_if<uint64_t>(&value)) {
    return sqlite3_bind_int64(statement, index, static_cast<int64_t>(*integer));
  }
  if (const auto* real = std::get_if<double>(&value)) return sqlite3_bind_double(statement, index, *real);
  const auto* bytes = std::get_if<std::string_view>(&value);
  if (bytes == nullptr) return sqlite3_bind_null(statement, index);
  // A null pointer would bind NULL.
  return sqlite3_bind_blob64(statement, index, bytes->empty() ? "" : bytes->data(), bytes->size(),
                             SQLITE_STATIC);
}

Value value_of(sqlite3_stmt* statement, int column) {
  const int type = sqlite3_column_type(statement, column);
  if (type == SQLITE_NULL) return {};
  if (type == SQLITE_INTEGER) return static_cast<uint64_t>(sqlite3_column_int64(statement, column));
  if (type == SQLITE_FLOAT) return sqlite3_column_double(statement, column);
  const auto* start = static_cast<const char*>(sqlite3_column_blob(statement, column));
  return std::string_view(start, static_cast<size_t>(sqlite3_column_bytes(statement, column)));
}

}  // namespace

void Sqlite::Closer::operator()(sqlite3* connection) const { sqlite3_close_v2(connection); }

void Sqlite::Closer::operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }

Result<std::unique_ptr<Sqlite>> Sqlite::open(const std::string& path) {
  auto database = std::make_unique<Sqlite>();
  database->path_ = path;
  sqlite3* connection = nullptr;
  const int code = sqlite3_open_v2(path.c_str(), &connection, SQLITE_OPEN_READWRITE, nullptr);
  database->connection_.reset(connection);
  if (code != SQLITE_OK) {
    errno = sqlite3_system_errno(connection);
    return fail_errno("cannot open {}", path);
  }
  sqlite3_busy_timeout(connection, kBusyMilliseconds);
  return database;
}

Result<std::unique_ptr<Sqlite>> Sqlite::open_or_create(const std::string& path) {
  // Closing any descriptor of a database drops this process's locks on it, so touch only a missing file.
  if (!path_exists(path)) {
    TRY(open_file(path, O_CREAT | O_WRONLY, 0600));
    TRY(sync_path(parent_of(path)));
  }
  return open(path);
}

Result<> Sqlite::read(std::string_view sql, const Values& values, const OnRow& on_row) {
  auto known = statements_.find(sql);
  if (known == statements_.end()) {
    sqlite3_stmt* prepared = nullptr;
    if (sqlite3_prepare_v2(connection_.get(), sql.data(), static_cast<int>(sql.size()), &prepared, nullptr) !=
        SQLITE_OK) {
      return last_error();
    }
    known = statements_.emplace(sql, std::unique_ptr<sqlite3_stmt, Closer>(prepared)).first;
  }
  sqlite3_stmt* statement = known->second.get();
  Result<> result = step(statement, values, on_row);
  sqlite3_reset(statement);
  sqlite3_clear_bindings(statement);
  return result;
}

Result<> Sqlite::step(sqlite3_stmt* statement, const Values& values, const OnRow& on_row) {
  int index = 0;
  for (const Value& value : values) {
    if (bind(statement, ++index, value) != SQLITE_OK) return last_error();
  }
  Row row;
  for (int code; (code = sqlite3_step(statement)) != SQLITE_DONE;) {
    if (code != SQLITE_ROW) return last_error();
    row.values.clear();
    for (int column = 0; column < sqlite3_column_count(statement); ++column) {
      row.values.push_back(value_of(statement, column));
    }
    if (on_row) TRY(on_row(row));
  }
  return {};
}

Result<> Sqlite::write(std::string_view sql, const Values& values) {
  if (!has_writes()) TRY(read("BEGIN IMMEDIATE", {}, {}));
  return read(sql, values, {});
}

bool Sqlite::has_writes() const { return sqlite3_get_autocommit(connection_.get()) == 0; }

Result<> Sqlite::commit() { return has_writes() ? read("COMMIT", {}, {}) : Result<>(); }

// A transaction takes its snapshot at its first read.
Result<> Sqlite::freeze() { return run_script("BEGIN; SELECT count(*) FROM sqlite_master"); }

Result<uint64_t> Sqlite::format() {
  TRY(standing());
  return read_number("PRAGMA user_version");
}

Result<> Sqlite::set_format(uint64_t version) {
  TRY(write(fmt::format("PRAGMA application_id = {}", static_cast<uint32_t>(Standing::kInUse)), {}));
  return write(fmt::format("PRAGMA user_version = {}", version), {});
}

void Sqlite::leave_as_found() {
  sqlite3_db_config(connection_.get(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
}

Result<Sqlite::Standing> Sqlite::standing() {
  if (TRY(read_number("SELECT count(*) FROM sqlite_master")) == 0) return Standing::kInUse;
  const uint64_t id = TRY(read_number("PRAGMA application_id"));
  for (const Standing known : {Standing::kInUse, Standing::kMoving, Standing::kMoved}) {
    if (id == static_cast<uint32_t>(known)) return known;
  }
  return fail("it is some other program's database");
}

Result<> Sqlite::set_standing(Standing standing) {
  return run_script(
      fmt::format("PRAGMA synchronous = FULL; PRAGMA application_id = {}", static_cast<uint32_t>(standing)));
}

Result<> Sqlite::run_script(const std::string& sql) {
  if (sqlite3_exec(connection_.get(), sql.c_str(), nullptr, nullptr, nullptr) != SQLITE_OK)
    return last_error();
  return {};
}

Error Sqlite::last_error() const { return {sqlite3_errmsg(connection_.get())}; }

}  // namespace gpurota::leader
