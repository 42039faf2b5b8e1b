#include "scheduler/leader/database/postgres.h"

#include <dlfcn.h>
#include <endian.h>
#include <libpq-fe.h>
#include <poll.h>

#include <array>
#include <bit>
#include <cctype>
#include <cstring>

#include "base/files.h"
#include "base/text.h"

namespace gpurota::leader {
namespace {

constexpr Oid kBytea = 17;
constexpr Oid kInt8 = 20;
constexpr Oid kFloat8 = 701;
constexpr int kBinary = 1;
/// Bounds what libpq buffers in a large transaction.
constexpr size_t kMostUnanswered = 2000;
constexpr int kPollMilliseconds = 100;
constexpr size_t kLargestPasswordFile = 4096;

// clang-format off
#define GPUROTA_LIBPQ(X) \
  X(backendPID) X(clear) X(connectdbParams) X(conninfoFree) X(conninfoParse) X(consumeInput) X(db) \
  X(enterPipelineMode) X(errorMessage) X(finish) X(flush) X(ftype) X(getResult) X(getisnull) X(getlength) \
  X(getvalue) X(host) X(isBusy) X(nfields) X(ntuples) X(pipelineSync) X(resultErrorField) X(resultStatus) \
  X(sendPrepare) X(sendQueryPrepared) X(setNoticeReceiver) X(setSingleRowMode) X(setnonblocking) X(socket) \
  X(status)
// clang-format on

/// Loaded on first use, so that a leader on SQLite needs neither libpq nor all that it links.
struct Libpq {
#define GPUROTA_DECLARE(name) decltype(&PQ##name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  GPUROTA_LIBPQ(GPUROTA_DECLARE)
};

Result<Libpq> load_libpq() {
  constexpr const char* kRemedy = "install libpq 14 or later (the package libpq5)";
  void* library = ::dlopen("libpq.so.5", RTLD_NOW);
  if (library == nullptr) return fail("cannot load PostgreSQL's library: {}; {}", ::dlerror(), kRemedy);
  Libpq functions;
  bool is_whole = true;
  const auto find = [&]<class Function>(Function& function, const char* symbol) {
    function = reinterpret_cast<Function>(::dlsym(library, symbol));
    is_whole = is_whole && function != nullptr;
  };
#define GPUROTA_FIND(name) find(functions.name, "PQ" #name);
  GPUROTA_LIBPQ(GPUROTA_FIND)
  if (!is_whole) return fail("PostgreSQL's library is too old; {}", kRemedy);
  return functions;
}

const Result<Libpq>& libpq() {
  static const Result<Libpq> loaded = load_libpq();
  return loaded;
}

const Libpq& pq() { return *libpq(); }

Result<std::string> read_password(const std::string& path) {
  if (path.empty()) return std::string();
  std::string password = TRY(read_file(path, kLargestPasswordFile));
  while (password.ends_with('\n') || password.ends_with('\r')) password.pop_back();
  if (password.empty()) return fail("{} holds no password", path);
  return password;
}

/// `?` and `?1` become `$1`.
std::string with_dollars(std::string_view sql) {
  std::string text;
  int count = 0;
  for (size_t at = 0; at < sql.size(); ++at) {
    text += sql[at] == '?' ? '$' : sql[at];
    const bool is_numbered =
        at + 1 < sql.size() && std::isdigit(static_cast<unsigned char>(sql[at + 1])) != 0;
    if (sql[at] == '?' && !is_numbered) text += std::to_string(++count);
  }
  return text;
}

/// Values in libpq's binary form. It points into them.
struct Parameters {
  explicit Parameters(const Values& values) {
    numbers.reserve(values.size());
    for (const Value& value : values) {
      if (const auto* integer = std::get_if<uint64_t>(&value)) {
        add_number(kInt8, *integer);
      } else if (const auto* real = std::get_if<double>(&value)) {
        add_number(kFloat8, std::bit_cast<uint64_t>(*real));
      } else if (const auto* bytes = std::get_if<std::string_view>(&value)) {
        add(kBytea, bytes->empty() ? "" : bytes->data(), bytes->size());
      } else {
        add(kBytea, nullptr, 0);
      }
    }
  }

  void add_number(Oid type, uint64_t bits) {
    add(type, reinterpret_cast<const char*>(&numbers.emplace_back(htobe64(bits))), sizeof bits);
  }

  void add(Oid type, const char* start, size_t length) {
    types.push_back(type);
    starts.push_back(start);
    lengths.push_back(static_cast<int>(length));
    formats.push_back(kBinary);
  }

  std::vector<uint64_t> numbers;
  std::vector<Oid> types;
  std::vector<const char*> starts;
  std::vector<int> lengths;
  std::vector<int> formats;
};

Value value_of(const PGresult* result, int row, int column) {
  if (pq().getisnull(result, row, column) != 0) return {};
  const std::string_view bytes(pq().getvalue(result, row, column), pq().getlength(result, row, column));
  const Oid type = pq().ftype(result, column);
  uint64_t bits = 0;
  if ((type != kInt8 && type != kFloat8) || bytes.size() != sizeof bits) return bytes;
  std::memcpy(&bits, bytes.data(), sizeof bits);
  return type == kInt8 ? Value(uint64_t{be64toh(bits)}) : Value(std::bit_cast<double>(be64toh(bits)));
}

Result<> visit_rows(const PGresult* result, const OnRow& on_row) {
  for (int index = 0; index < pq().ntuples(result); ++index) {
    Row row;
    for (int column = 0; column < pq().nfields(result); ++column) {
      row.values.push_back(value_of(result, index, column));
    }
    TRY(on_row(row));
  }
  return {};
}

/// A commit whose wait for a synchronous standby is cancelled succeeds, with only a warning. That has no code
/// of its own and may be in any language, so it is known by where it comes from.
void heed_notice(void* failure, const PGresult* notice) {
  const char* source = pq().resultErrorField(notice, PG_DIAG_SOURCE_FUNCTION);
  if (source == nullptr || std::string_view(source) != "SyncRepWaitForLSN") return;
  *static_cast<std::optional<Error>*>(failure) =
      Error{"a commit was cancelled before the synchronous standby had it"};
}

}  // namespace

bool has_password(std::string_view address) {
  const std::string text = lower_case(address);
  constexpr std::string_view kKey = "password";
  for (size_t at = text.find(kKey); at != std::string::npos; at = text.find(kKey, at + 1)) {
    if (trim(std::string_view(text).substr(at + kKey.size())).starts_with('=')) return true;
  }
  const size_t scheme = text.find("://");
  if (scheme == std::string::npos) return false;
  // A password with an unescaped '/' is not valid, but must not be quoted back either.
  const std::string_view rest = std::string_view(text).substr(scheme + 3);
  const size_t user_end = rest.substr(0, rest.find('?')).rfind('@');
  return user_end != std::string::npos && rest.find(':') < user_end;
}

Result<> check_postgres_options(const PostgresOptions& options) {
  if (!libpq()) return libpq().error();
  // libpq's own message quotes the text, in which a mistyped password may be.
  PQconninfoOption* parsed = pq().conninfoParse(options.address.c_str(), nullptr);
  if (parsed == nullptr) {
    return fail("`postgres` is not a connection string, such as \"host=db1 dbname=gpurota user=gpurota\"");
  }
  pq().conninfoFree(parsed);
  TRY(read_password(options.password_file));
  return {};
}

void Postgres::Closer::operator()(pg_conn* connection) const { pq().finish(connection); }

void Postgres::Closer::operator()(pg_result* result) const { pq().clear(result); }

Result<std::unique_ptr<Postgres>> Postgres::connect(const PostgresOptions& options) {
  TRY(check_postgres_options(options));
  const std::string password = TRY(read_password(options.password_file));
  // The address overrides what comes before it.
  const std::array<const char*, 6> keys{
      "connect_timeout", "target_session_attrs", "fallback_application_name", "password", "dbname", nullptr};
  const std::array<const char*, 6> values{
      "2", "read-write", options.client.c_str(), password.c_str(), options.address.c_str(), nullptr};
  auto database = std::make_unique<Postgres>();
  database->options_ = options;
  database->connection_.reset(pq().connectdbParams(keys.data(), values.data(), 1));
  PGconn* connection = database->connection_.get();
  if (pq().status(connection) != CONNECTION_OK) return database->last_error();
  pq().setNoticeReceiver(connection, heed_notice, &database->failure_);
  if (pq().setnonblocking(connection, 1) != 0 || pq().enterPipelineMode(connection) == 0) {
    return database->last_error();
  }
  database->name_ = fmt::format("{} on {}", pq().db(connection), pq().host(connection));
  database->session_ = pq().backendPID(connection);
  TRY(database->set_up());
  return database;
}

Result<> Postgres::set_up() {
  TRY(send("SET search_path = gpurota", {}));
  // Set even where it is already right, since the server's own value may change under a session.
  TRY(
      send("SELECT set_config('synchronous_commit', "
           "replace(current_setting('synchronous_commit'), 'off', 'on'), false)",
           {}));
  TRY(
      send("SELECT set_config(name, '0', false) FROM pg_settings WHERE name IN ('idle_session_timeout', "
           "'idle_in_transaction_session_timeout', 'statement_timeout', 'transaction_timeout')",
           {}));
  TRY(send("SET client_min_messages = warning", {}));
  // So that the server lets go of the sessions of a leader that has vanished.
  TRY(send("SET tcp_keepalives_idle = 60", {}));
  if (TRY(read_number("SELECT pg_backend_pid()::bigint")) != session_) {
    return fail("{} is behind a connection pooler, which cannot fence a leader; connect to the server itself",
                name_);
  }
  return {};
}

Result<bool> Postgres::try_lock() {
  if (TRY(read_number("SELECT current_setting('fsync')::boolean::int::bigint")) == 0) {
    return fail("{} has fsync = off, so a crash could lose jobs that were accepted; turn it on", name_);
  }
  if (TRY(read_number("SELECT pg_try_advisory_lock(1735423346, 1)::int::bigint")) == 0) return false;
  // IF NOT EXISTS would ask for the right to make a schema even where there is one.
  if (TRY(read_number("SELECT count(*) FROM pg_namespace WHERE nspname = 'gpurota'")) == 0) {
    TRY(read("CREATE SCHEMA gpurota", {}, {}));
  }
  return true;
}

Result<> Postgres::read(std::string_view sql, const Values& values, const OnRow& on_row) {
  return guarded([&]() -> Result<> {
    TRY(send(sql, values));
    return receive(on_row);
  });
}

Result<> Postgres::write(std::string_view sql, const Values& values) {
  return guarded([&]() -> Result<> {
    if (!std::exchange(has_writes_, true)) TRY(send("BEGIN", {}));
    TRY(send(sql, values));
    return unanswered_ < kMostUnanswered ? Result<>() : receive({});
  });
}

// Any answer proves that the session still lives, and so still has the lock.
Result<> Postgres::commit() {
  return read(std::exchange(has_writes_, false) ? "COMMIT" : "SELECT 1", {}, {});
}

Result<> Postgres::freeze() {
  TRY(read("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", {}, {}));
  return read("SELECT 1", {}, {});
}

Result<uint64_t> Postgres::format() {
  constexpr std::string_view kTables = "SELECT count(*) FROM pg_tables WHERE schemaname = 'gpurota'";
  if (TRY(read_number(kTables)) == 0) return uint64_t{0};
  if (TRY(read_number(fmt::format("{} AND tablename = 'format'", kTables))) == 0) {
    return Error{"its schema gpurota holds some other program's tables", ENOTSUP};
  }
  return read_number("SELECT version FROM format");
}

Result<> Postgres::set_format(uint64_t version) {
  TRY(
      write("CREATE TABLE IF NOT EXISTS format (one BIGINT PRIMARY KEY CHECK (one = 1), "
            "version BIGINT NOT NULL, marked TIMESTAMPTZ)",
            {}));
  return write(
      "INSERT INTO format VALUES (1, ?1) ON CONFLICT (one) DO UPDATE SET version = ?1, marked = NULL",
      {version});
}

Result<> Postgres::change_schema(std::string_view sql) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kSpellings{
      {{" BLOB", " BYTEA"}, {" INTEGER", " BIGINT"}, {" REAL", " FLOAT8"}, {" WITHOUT ROWID", ""}}};
  std::string text(sql);
  for (const auto& [sqlite, postgres] : kSpellings) {
    for (size_t at; (at = text.find(sqlite)) != std::string::npos;) text.replace(at, sqlite.size(), postgres);
  }
  return write(text, {});
}

Result<> Postgres::mark_time() { return write("UPDATE format SET marked = clock_timestamp()", {}); }

Result<std::optional<Seconds>> Postgres::time_since_mark() {
  std::optional<Seconds> time;
  TRY(read(
      "SELECT extract(epoch FROM clock_timestamp() - marked)::float8 FROM format WHERE marked IS NOT NULL",
      {}, [&](const Row& row) -> Result<> {
        time = Seconds(row.real(0));
        return {};
      }));
  return time;
}

Result<> Postgres::send(std::string_view sql, const Values& values) {
  const Parameters parameters(values);
  const int count = static_cast<int>(values.size());
  auto known = statements_.find(sql);
  if (known == statements_.end()) {
    known = statements_.emplace(sql, fmt::format("s{}", statements_.size())).first;
    if (pq().sendPrepare(connection_.get(), known->second.c_str(), with_dollars(sql).c_str(), count,
                         parameters.types.data()) == 0) {
      return last_error();
    }
    ++unanswered_;
  }
  if (pq().sendQueryPrepared(connection_.get(), known->second.c_str(), count, parameters.starts.data(),
                             parameters.lengths.data(), parameters.formats.data(), kBinary) == 0) {
    return last_error();
  }
  ++unanswered_;
  return {};
}

Result<> Postgres::receive(const OnRow& on_row) {
  if (pq().pipelineSync(connection_.get()) == 0) return last_error();
  for (; unanswered_ > 0; --unanswered_) {
    const bool wants_rows = unanswered_ == 1 && on_row;
    // A table of any size then passes through in little memory.
    if (wants_rows) pq().setSingleRowMode(connection_.get());
    while (const Answer answer = TRY(next_answer())) {
      if (wants_rows) TRY(visit_rows(answer.get(), on_row));
    }
  }
  const Answer end = TRY(next_answer());
  if (pq().resultStatus(end.get()) != PGRES_PIPELINE_SYNC)
    return fail("the server's answers are out of step");
  return {};
}

Result<Postgres::Answer> Postgres::next_answer() {
  PGconn* connection = connection_.get();
  for (Seconds heard = monotonic_now(); pq().isBusy(connection) != 0;) {
    if (options_.stop.stop_requested()) return fail("this leader no longer leads");
    if (monotonic_now() - heard > options_.patience) {
      return fail("the server has been silent for {}", format_duration(options_.patience));
    }
    const int unsent = pq().flush(connection);
    if (unsent < 0) return last_error();
    pollfd socket{pq().socket(connection), static_cast<short>(unsent > 0 ? POLLIN | POLLOUT : POLLIN), 0};
    if (::poll(&socket, 1, kPollMilliseconds) > 0) heard = monotonic_now();
    if (pq().consumeInput(connection) == 0) return last_error();
  }
  Answer answer(pq().getResult(connection));
  if (!answer) return answer;
  const ExecStatusType status = pq().resultStatus(answer.get());
  if (status != PGRES_FATAL_ERROR && status != PGRES_BAD_RESPONSE) return answer;
  // The rest of the server's message may quote a job's environment.
  const char* cause = pq().resultErrorField(answer.get(), PG_DIAG_MESSAGE_PRIMARY);
  return cause != nullptr ? Error{cause} : last_error();
}

Result<> Postgres::guarded(const std::function<Result<>()>& step) {
  if (failure_) return *failure_;
  Result<> done = step();
  if (done && failure_) done = *failure_;
  if (done) return done;
  failure_ = done.error();
  connection_.reset();
  return done;
}

Error Postgres::last_error() const {
  return {join(split(pq().errorMessage(connection_.get()), " \t\n"), " ")};
}

}  // namespace gpurota::leader
