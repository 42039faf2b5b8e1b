#include "scheduler/leader/database/election.h"

#include <condition_variable>
#include <mutex>

#include "base/log.h"

namespace gpurota::leader {
namespace {

constexpr Seconds kLookEvery{0.2};
constexpr Seconds kTickEvery{1};
/// A leader whose loop has not turned for this long gives way.
constexpr Seconds kStuck{60};

/// A sequence, because it takes no row lock that a stopped leader could be left holding.
constexpr std::string_view kBeats =
    "coalesce((SELECT last_value FROM pg_sequences WHERE schemaname = 'gpurota' AND sequencename = 'beat'), "
    "0)";

struct Sighting {
  /// 0 if nobody leads.
  uint64_t session = 0;
  uint64_t beats = 0;
  std::string name;

  bool operator==(const Sighting&) const = default;
};

Result<Sighting> look(Postgres& watch) {
  Sighting seen;
  TRY(watch.read(fmt::format("SELECT pid::bigint, {}, application_name FROM pg_locks "
                             "LEFT JOIN pg_stat_activity USING (pid) WHERE {}",
                             kBeats, Postgres::kIsLock),
                 {}, [&](const Row& row) -> Result<> {
                   seen = {row.integer(0), row.integer(1), std::string(row.bytes(2))};
                   return {};
                 }));
  return seen;
}

/// Does nothing if the leader has shown life since it was `seen`.
Result<> depose(Postgres& watch, const Sighting& seen) {
  return watch.read(
      fmt::format("SELECT pg_terminate_backend(pid) FROM pg_locks WHERE {} AND pid = ? AND {} = ?",
                  Postgres::kIsLock, kBeats),
      {seen.session, seen.beats}, {});
}

}  // namespace

Election::Election(EventLoop& loop, PostgresOptions options, Seconds takeover_after, Handlers handlers)
    : loop_(loop),
      options_(std::move(options)),
      takeover_after_(takeover_after),
      handlers_(std::make_shared<Handlers>(std::move(handlers))) {
  options_.stop = stop_.get_token();
  thread_ = std::thread([this] { run(); });
}

Election::~Election() {
  stop_.request_stop();
  thread_.join();
}

void Election::run() {
  PostgresOptions brief = options_;
  brief.patience = takeover_after_;
  do {
    const auto watch = Postgres::connect(brief);
    auto won = watch ? campaign(**watch) : watch.error();
    if (!won) {
      say("standing by, without PostgreSQL: " + won.error().message);
      continue;
    }
    const uint64_t session = (*won)->session();
    loop_.post([this, weak = std::weak_ptr(handlers_),
                prize = std::make_shared<std::unique_ptr<Postgres>>(*std::move(won))] {
      const auto handlers = weak.lock();
      if (!handlers) return;
      // The first tick comes only after the ledger is loaded, however long that takes.
      ticker_ = loop_.after(kTickEvery, [this] { tick(); });
      handlers->on_elected(std::move(*prize));
    });
    const Error why = beat(**watch, session);
    loop_.post([weak = std::weak_ptr(handlers_), why] {
      if (const auto handlers = weak.lock()) handlers->on_deposed(why);
    });
    // The loop may be waiting for the same server.
    stop_.request_stop();
  } while (pause(kLookEvery));
}

Result<std::unique_ptr<Postgres>> Election::campaign(Postgres& watch) {
  // Beats need not be durable, and must not wait for a disk or a replica.
  TRY(watch.read("SET synchronous_commit = off", {}, {}));
  Sighting last;
  Seconds since = monotonic_now();
  do {
    const Sighting seen = TRY(look(watch));
    if (seen.session == 0) {
      auto session = TRY(Postgres::connect(options_));
      if (!TRY(session->try_lock())) continue;
      TRY(session->read("CREATE SEQUENCE IF NOT EXISTS beat", {}, {}));
      return session;
    }
    if (std::exchange(last, seen) != seen) {
      since = monotonic_now();
      say(fmt::format("standing by; {} leads", seen.name));
    } else if (monotonic_now() - since >= takeover_after_) {
      say(fmt::format("{} has been silent for {}; deposing it", seen.name, format_duration(takeover_after_)));
      TRY(depose(watch, seen));
    }
  } while (pause(kLookEvery));
  return fail("the election is over");
}

Error Election::beat(Postgres& watch, uint64_t session) {
  const std::string sql =
      fmt::format("SELECT nextval('beat') FROM pg_locks WHERE {} AND pid = ?", Postgres::kIsLock);
  do {
    if (monotonic_now() - ticked_.load() > kStuck)
      return fail("it was stuck for {}", format_duration(kStuck));
    const auto beats = watch.read_number(sql, {session});
    if (!beats) return beats.error().within("PostgreSQL");
    if (*beats == 0) return fail("its session with PostgreSQL was ended");
  } while (pause(kLookEvery));
  return fail("it resigned");
}

bool Election::pause(Seconds time) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, options_.stop, time, [] { return false; });
  return !stop_.stop_requested();
}

void Election::say(std::string line) {
  if (line != said_ && !stop_.stop_requested()) log::info("{}", line);
  said_ = std::move(line);
}

void Election::tick() {
  ticked_ = monotonic_now();
  ticker_ = loop_.after(kTickEvery, [this] { tick(); });
}

}  // namespace gpurota::leader
