// The little of SQLite's C interface that the ledger needs, with owners and results.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>

#include "base/result.h"

struct sqlite3;
struct sqlite3_stmt;

namespace gpurota::leader {

class Database {
 public:
  /// Text is bound as a blob, since it need not be UTF-8.
  using Value = std::variant<uint64_t, double, std::string_view>;
  using Values = std::initializer_list<Value>;

  /// Valid only during the call that it is passed to.
  class Row {
   public:
    explicit Row(sqlite3_stmt* statement) : statement_(statement) {}
    [[nodiscard]] uint64_t integer(int column) const;
    [[nodiscard]] double real(int column) const;
    [[nodiscard]] std::string_view bytes(int column) const;

   private:
    sqlite3_stmt* statement_;
  };
  using OnRow = std::function<Result<>(const Row&)>;

  /// A new file is readable by its owner alone.
  static Result<Database> open(const std::string& path);

  /// Runs one statement. `sql` must be a literal: it is prepared once, and found again by its address.
  Result<> run(const char* sql, Values values = {}, const OnRow& on_row = {});
  Result<> run_script(const std::string& sql);
  [[nodiscard]] bool in_transaction() const;

 private:
  struct Closer {
    void operator()(sqlite3* connection) const;
    void operator()(sqlite3_stmt* statement) const;
  };

  [[nodiscard]] Error last_error() const;
  Result<> step(sqlite3_stmt* statement, Values values, const OnRow& on_row);

  std::unique_ptr<sqlite3, Closer> connection_;
  std::map<const char*, std::unique_ptr<sqlite3_stmt, Closer>> statements_;
};

}  // namespace gpurota::leader
