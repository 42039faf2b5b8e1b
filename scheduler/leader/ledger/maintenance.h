// What an operator does to a ledger from outside the service. A string that is returned says what was done.
#pragma once

#include <string>

#include "scheduler/leader/config.h"

namespace gpurota::leader {

/// The leader may be running. The copy is an SQLite file, whichever database the ledger is in.
Result<std::string> back_up(const Config& config, const std::string& path);

/// No leader may be running. A ledger that is there is refused, or with `replace` set aside.
Result<std::string> restore(const Config& config, const std::string& path, bool replace);

/// No leader may be running. If it is interrupted, the file may be of no use until it is run again.
Result<std::string> move_to_postgres(const Config& config);

/// No leader may be running.
Result<> cancel_all(const Config& config);

}  // namespace gpurota::leader
