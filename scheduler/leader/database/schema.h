// The ledger's tables in each version of its format, and copies of all of them.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "scheduler/leader/database/database.h"

namespace gpurota::leader {

constexpr uint64_t kLedgerFormat = 2;

/// The database's format, or 0 if it is empty. A later release's is an error whose code is ENOTSUP.
Result<uint64_t> known_format(Database& database);

/// Brings the database to kLedgerFormat in one transaction. A ledger that is there is first saved in the file
/// PREFIX.formatN.
Result<> migrate(Database& database, const std::string& backup_prefix);

/// Makes `to` hold what `from` does, in the same format, in place of all that it had. It does not commit.
Result<> copy_ledger(Database& from, Database& to);

/// Makes an SQLite file, which `fill` is given empty. It appears whole or not at all, and never in place of
/// another file.
Result<> write_ledger_file(const std::string& path, const std::function<Result<>(Database&)>& fill);

/// Both of those.
Result<> save_ledger(Database& from, const std::string& path);

}  // namespace gpurota::leader
