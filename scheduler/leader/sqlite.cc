#include "scheduler/leader/sqlite.h"

#include <fcntl.h>
#include <sqlite3.h>

#include "base/files.h"

namespace gpurota::leader {
namespace {

constexpr int kBusyMilliseconds = 2000;

int bind(sqlite3_stmt* statement, int index, const Database::Value& value) {
  if (const auto* integer = std::get_if<uint64_t>(&value)) {
    return sqlite3_bind_int64(statement, index, static_cast<int64_t>(*integer));
  }
  if (const auto* real = std::get_if<double>(&value)) return sqlite3_bind_double(statement, index, *real);
  const auto bytes = std::get<std::string_view>(value);
  // A null pointer would bind NULL.
  return sqlite3_bind_blob64(statement, index, bytes.empty() ? "" : bytes.data(), bytes.size(),
                             SQLITE_STATIC);
}

}  // namespace

uint64_t Database::Row::integer(int column) const { return sqlite3_column_int64(statement_, column); }

double Database::Row::real(int column) const { return sqlite3_column_double(statement_, column); }

std::string_view Database::Row::bytes(int column) const {
  const auto* start = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return {start, static_cast<size_t>(sqlite3_column_bytes(statement_, column))};
}

void Database::Closer::operator()(sqlite3* connection) const { sqlite3_close_v2(connection); }

void Database::Closer::operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }

Result<Database> Database::open(const std::string& path) {
  // Closing any descriptor of a database drops this process's locks on it, so touch only a missing file.
  if (!path_exists(path)) TRY(open_file(path, O_CREAT | O_WRONLY, 0600));
  Database database;
  sqlite3* connection = nullptr;
  const int code = sqlite3_open_v2(path.c_str(), &connection, SQLITE_OPEN_READWRITE, nullptr);
  database.connection_.reset(connection);
  if (code != SQLITE_OK) return database.last_error();
  sqlite3_busy_timeout(connection, kBusyMilliseconds);
  return database;
}

Result<> Database::run(const char* sql, Values values, const OnRow& on_row) {
  auto& statement = statements_[sql];
  if (!statement) {
    sqlite3_stmt* prepared = nullptr;
    if (sqlite3_prepare_v2(connection_.get(), sql, -1, &prepared, nullptr) != SQLITE_OK) return last_error();
    statement.reset(prepared);
  }
  Result<> result = step(statement.get(), values, on_row);
  sqlite3_reset(statement.get());
  sqlite3_clear_bindings(statement.get());
  return result;
}

Result<> Database::step(sqlite3_stmt* statement, Values values, const OnRow& on_row) {
  int index = 0;
  for (const Value& value : values) {
    if (bind(statement, ++index, value) != SQLITE_OK) return last_error();
  }
  for (int code; (code = sqlite3_step(statement)) != SQLITE_DONE;) {
    if (code != SQLITE_ROW) return last_error();
    if (on_row) TRY(on_row(Row(statement)));
  }
  return {};
}

Result<> Database::run_script(const std::string& sql) {
  if (sqlite3_exec(connection_.get(), sql.c_str(), nullptr, nullptr, nullptr) != SQLITE_OK)
    return last_error();
  return {};
}

bool Database::in_transaction() const { return sqlite3_get_autocommit(connection_.get()) == 0; }

Error Database::last_error() const { return {sqlite3_errmsg(connection_.get())}; }

}  // namespace gpurota::leader
