// What the ledger needs of SQLite or PostgreSQL. Its statements are in the SQL that the two have in common.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/result.h"
#include "base/units.h"

namespace gpurota::leader {

/// Text is kept as a blob, since it need not be UTF-8. Only a blob may be null.
using Value = std::variant<std::monostate, uint64_t, double, std::string_view>;
using Values = std::vector<Value>;

/// Valid only during the call that it is passed to.
struct Row {
  Values values;

  [[nodiscard]] uint64_t integer(size_t column) const { return get<uint64_t>(column); }
  [[nodiscard]] double real(size_t column) const { return get<double>(column); }
  [[nodiscard]] std::string_view bytes(size_t column) const { return get<std::string_view>(column); }

 private:
  template <class T>
  [[nodiscard]] T get(size_t column) const {
    const T* value = std::get_if<T>(&values.at(column));
    return value != nullptr ? *value : T{};
  }
};

using OnRow = std::function<Result<>(const Row&)>;

/// Parameters are written `?`, or else `?1`, `?2`. After a failure the object is of no further use, and
/// destroying it undoes what was not committed.
class Database {
 public:
  Database() = default;
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;
  virtual ~Database() = default;

  /// For messages. It holds no secret.
  [[nodiscard]] virtual std::string name() const = 0;

  /// Sees the writes before it.
  virtual Result<> read(std::string_view sql, const Values& values, const OnRow& on_row) = 0;
  /// Begins a transaction if there is none. Its failure may show only in a later call.
  virtual Result<> write(std::string_view sql, const Values& values) = 0;
  [[nodiscard]] virtual bool has_writes() const = 0;
  /// Durable on success. Even with no writes, it fails if another leader may have taken over.
  virtual Result<> commit() = 0;
  /// From now on, reads see the database as it is at this moment. Nothing may be written after it.
  virtual Result<> freeze() = 0;

  /// The version of the ledger's format, or 0 if there is no ledger here.
  virtual Result<uint64_t> format() = 0;
  /// These two are writes. `sql` has SQLite's types.
  virtual Result<> set_format(uint64_t version) = 0;
  virtual Result<> change_schema(std::string_view sql) = 0;

  /// A clock that all leaders share, if the database has one. The mark is a write.
  virtual Result<> mark_time() { return {}; }
  virtual Result<std::optional<Seconds>> time_since_mark() { return std::optional<Seconds>(); }

  /// The first column of the last row, or 0.
  Result<uint64_t> read_number(std::string_view sql, const Values& values = {}) {
    uint64_t number = 0;
    TRY(read(sql, values, [&](const Row& row) -> Result<> {
      number = row.integer(0);
      return {};
    }));
    return number;
  }
};

}  // namespace gpurota::leader
