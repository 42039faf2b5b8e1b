// The ledger's database as one session with a PostgreSQL server.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "scheduler/leader/database/database.h"

struct pg_conn;
struct pg_result;

namespace gpurota::leader {

struct PostgresOptions {
  /// libpq's connection string or URI, with no password in it.
  std::string address;
  /// Holds the password alone. It is read for each connection.
  std::string password_file;
  /// How the server, and so the other leaders, name the session.
  std::string client = "gpurota";
  /// A call fails once the server has been silent for this long, or once `stop` is requested.
  Seconds patience{10};
  std::stop_token stop;
};

/// Whether a connection string or URI has a password in it.
bool has_password(std::string_view address);

/// Loads libpq and reads the options. It finds the mistakes that waiting would not mend.
Result<> check_postgres_options(const PostgresOptions& options);

/// Writes travel with the next read or commit, each of which is one round trip. A failure ends the session.
class Postgres final : public Database {
 public:
  /// A condition on pg_locks that is true of the lock that `try_lock` takes.
  static constexpr std::string_view kIsLock =
      "locktype = 'advisory' AND granted AND classid = 1735423346 AND objid = 1 AND objsubid = 2 "
      "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";

  static Result<std::unique_ptr<Postgres>> connect(const PostgresOptions& options);

  /// Only the session that holds the lock may write. It holds it until it ends, and the server ends its
  /// transaction first, so no two sessions' writes ever interleave.
  Result<bool> try_lock();
  /// The pid of the session's process on the server.
  [[nodiscard]] uint64_t session() const { return session_; }
  void set_patience(Seconds patience) { options_.patience = patience; }

  [[nodiscard]] std::string name() const override { return name_; }
  Result<> read(std::string_view sql, const Values& values, const OnRow& on_row) override;
  Result<> write(std::string_view sql, const Values& values) override;
  [[nodiscard]] bool has_writes() const override { return has_writes_; }
  Result<> commit() override;
  Result<> freeze() override;
  Result<uint64_t> format() override;
  Result<> set_format(uint64_t version) override;
  Result<> change_schema(std::string_view sql) override;
  Result<> mark_time() override;
  Result<std::optional<Seconds>> time_since_mark() override;

 private:
  struct Closer {
    void operator()(pg_conn* connection) const;
    void operator()(pg_result* result) const;
  };
  using Answer = std::unique_ptr<pg_result, Closer>;

  Result<> set_up();
  Result<> send(std::string_view sql, const Values& values);
  /// Waits for the answers to all that was sent. The rows of the last statement go to `on_row`.
  Result<> receive(const OnRow& on_row);
  Result<Answer> next_answer();
  Result<> guarded(const std::function<Result<>()>& step);
  [[nodiscard]] Error last_error() const;

  PostgresOptions options_;
  std::string name_;
  uint64_t session_ = 0;
  std::unique_ptr<pg_conn, Closer> connection_;
  /// The names that statements were prepared under.
  std::map<std::string, std::string, std::less<>> statements_;
  size_t unanswered_ = 0;
  bool has_writes_ = false;
  std::optional<Error> failure_;
};

}  // namespace gpurota::leader
