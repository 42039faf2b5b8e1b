// Questions about jobs that several commands ask.
#pragma once

#include <vector>

#include "cli/client.h"

namespace gpurota::cli {

/// All that have not ended, by id.
Result<std::vector<proto::JobView>> list_jobs(Client& client, Patience patience = kBrief);

/// One try, on a connection of its own, for one who is in the middle of another request.
Result<proto::JobView> glance_at(uint64_t job, Seconds limit = Seconds(1));

/// Whether the user who runs this command submitted it.
bool is_mine(const proto::JobView& job);

}  // namespace gpurota::cli
