// How repairs and rolling drains are asked for, shown and watched.
#pragma once

#include "cli/client.h"
#include "cli/command.h"
#include "cli/hosts/watch_limit.h"

namespace gpurota::cli {

Result<proto::RepairList> give(Client& client, const proto::RepairCommand& command,
                               Patience patience = kBrief, const Client::Meanwhile& meanwhile = {});

/// A table, or JSON if the arguments ask for it.
void print_repairs(const Arguments& arguments, const proto::RepairList& list);

/// Shows each change until nothing of `look` is under way, and prints how it all stands. The exit code is 0
/// only if all of it is back in service.
Result<int> watch_repairs(Client& client, const Arguments& arguments, const proto::RepairCommand& look,
                          bool only_rolling, WatchLimit limit);

}  // namespace gpurota::cli
