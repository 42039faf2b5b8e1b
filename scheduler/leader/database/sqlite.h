// The ledger's database as one file.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "scheduler/leader/database/database.h"

struct sqlite3;
struct sqlite3_stmt;

namespace gpurota::leader {

class Sqlite final : public Database {
 public:
  /// Kept as the file's application id, so that earlier releases also refuse all but the first.
  enum class Standing : uint32_t {
    kInUse = 0x67707572,   // "gpur"
    kMoving = 0x67707576,  // "gpuv"
    kMoved = 0x6770756d,   // "gpum"
  };

  /// The file must exist.
  static Result<std::unique_ptr<Sqlite>> open(const std::string& path);
  /// Makes the file if it is missing, readable by its owner alone.
  static Result<std::unique_ptr<Sqlite>> open_or_create(const std::string& path);

  [[nodiscard]] std::string name() const override { return path_; }
  Result<> read(std::string_view sql, const Values& values, const OnRow& on_row) override;
  Result<> write(std::string_view sql, const Values& values) override;
  [[nodiscard]] bool has_writes() const override;
  Result<> commit() override;
  Result<> freeze() override;
  Result<uint64_t> format() override;
  Result<> set_format(uint64_t version) override;
  Result<> change_schema(std::string_view sql) override { return write(sql, {}); }

  /// Closing then does not fold the log into the file, which may be damaged.
  void leave_as_found();
  Result<Standing> standing();
  /// Durable on return.
  Result<> set_standing(Standing standing);
  Result<> run_script(const std::string& sql);

 private:
  struct Closer {
    void operator()(sqlite3* connection) const;
    void operator()(sqlite3_stmt* statement) const;
  };

  [[nodiscard]] Error last_error() const;
  Result<> step(sqlite3_stmt* statement, const Values& values, const OnRow& on_row);

  std::string path_;
  std::unique_ptr<sqlite3, Closer> connection_;
  std::map<std::string, std::unique_ptr<sqlite3_stmt, Closer>, std::less<>> statements_;
};

}  // namespace gpurota::leader
