// One term as leader, from waiting as a standby to being deposed. PostgreSQL decides; docs/availability.md
// says how.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <stop_token>
#include <thread>

#include "base/event_loop.h"
#include "scheduler/leader/database/postgres.h"

namespace gpurota::leader {

/// It talks to the server from a thread and a session of its own, so that a leader which is busy, or is
/// loading a large ledger, is not taken for dead. Safety does not rest on it, only on `Postgres::try_lock`.
class Election {
 public:
  /// Each is called at most once, on the loop, and may destroy the election.
  struct Handlers {
    /// The session has the lock. Destroy it and the election to resign.
    std::function<void(std::unique_ptr<Postgres>)> on_elected;
    std::function<void(const Error&)> on_deposed;
  };

  /// A leader that gives no sign of life for `takeover_after` is deposed.
  Election(EventLoop& loop, PostgresOptions options, Seconds takeover_after, Handlers handlers);
  ~Election();

 private:
  void run();
  /// Returns the session that has the lock.
  Result<std::unique_ptr<Postgres>> campaign(Postgres& watch);
  Error beat(Postgres& watch, uint64_t session);
  /// False if the election is over.
  bool pause(Seconds time);
  void say(std::string line);
  void tick();

  EventLoop& loop_;
  PostgresOptions options_;
  Seconds takeover_after_;
  /// What is posted to the loop holds it weakly.
  std::shared_ptr<Handlers> handlers_;
  std::stop_source stop_;
  std::string said_;
  /// When the loop last turned, once it has taken up the lead.
  std::atomic<Seconds> ticked_{Seconds::max()};
  Subscription ticker_;
  std::thread thread_;
};

}  // namespace gpurota::leader
