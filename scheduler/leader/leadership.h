// When this process serves: from its start on SQLite, and while it is elected on PostgreSQL.
#pragma once

#include <memory>
#include <optional>

#include "scheduler/leader/config.h"
#include "scheduler/leader/connections/server.h"
#include "scheduler/leader/database/election.h"

namespace gpurota::leader {

/// After any failure of the ledger it drops its memory and its agents, and starts again from what the ledger
/// holds.
class Leadership {
 public:
  Leadership(EventLoop& loop, const Config& config);

  /// On PostgreSQL it returns at once, as a standby.
  Result<> start();
  /// Once the loop has stopped. Returns the failure that stopped it, if one did.
  Result<> finish();

  /// As `Server::inspect`.
  [[nodiscard]] bool inspect(const std::function<void(State&)>& look) { return server_.inspect(look); }

 private:
  Result<> lead(std::unique_ptr<Postgres> session);
  void stand_by();
  void step_down(const Error& why);

  EventLoop& loop_;
  const Config& config_;
  /// Before the server, so that it outlives the session that it made.
  std::optional<Election> election_;
  Server server_;
  Subscription retry_;
  std::optional<Error> fatal_;
};

}  // namespace gpurota::leader
