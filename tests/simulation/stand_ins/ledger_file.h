#pragma once

#include "scheduler/leader/database/database.h"

namespace gpurota::simulation {

/// The leader's SQLite database, in memory. It outlives each leader.
leader::Database& ledger_file();
/// For the next run.
void empty_ledger_file();

}  // namespace gpurota::simulation
