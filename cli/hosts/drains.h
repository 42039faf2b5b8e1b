// Giving an order about hosts, and following a drain to its end.
#pragma once

#include <unistd.h>

#include <string>

#include "cli/client.h"
#include "cli/hosts/watch_limit.h"

namespace gpurota::cli {

/// Between two looks at hosts that a command waits for.
constexpr useconds_t kLookPause = 200'000;

Result<proto::DrainList> give(Client& client, const proto::HostOrder& order, Patience patience = kBrief,
                              const Client::Meanwhile& meanwhile = {});

std::string name_of(const proto::DrainView& view);

struct WatchedDrain {
  int exit_code = 0;
  proto::DrainList latest;
};

/// Shows the progress of a drain whose `order` was answered with `start`. Whatever becomes of this, the drain
/// goes on.
Result<WatchedDrain> watch_drain(Client& client, const proto::HostOrder& order, const proto::DrainList& start,
                                 WatchLimit limit);

}  // namespace gpurota::cli
