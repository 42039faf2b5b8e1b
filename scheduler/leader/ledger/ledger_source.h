// Which ledger a leader's settings lead to, and the service on it.
#pragma once

#include <memory>
#include <string>

#include "base/fd.h"
#include "scheduler/leader/config.h"
#include "scheduler/leader/database/postgres.h"
#include "scheduler/leader/service.h"

namespace gpurota::leader {

std::string ledger_file(const Config& config);
PostgresOptions postgres_options(const Config& config);

/// Makes the state directory, and keeps other leaders out of it while the descriptor is open.
Result<Fd> claim_directory(const Config& config);

/// For a leader on PostgreSQL. It would otherwise start an empty cluster beside the one that it had.
Result<> check_file_has_moved(const Config& config);

/// A session with the lock. It fails if a leader has that.
Result<std::unique_ptr<Postgres>> claim_postgres(const Config& config);

/// On the SQLite file if `session` is null.
Result<Service> open_service(const Config& config, std::unique_ptr<Postgres> session);

}  // namespace gpurota::leader
