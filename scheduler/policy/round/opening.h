// A bound on what hosts where room has come free can give, which spares most lanes a search of them.
#pragma once

#include <span>

#include "scheduler/policy/state/cluster.h"

namespace gpurota::policy {

struct Opening {
  /// The most GPUs on one of the hosts that are free or unprotected.
  int gpus = 0;
  /// The longest that any of those with room is not reserved.
  Time until = kLongAgo;
  /// The most weight that is left on a GPU, and the most that would be if its unprotected tenants went.
  int weight = 0;
  int unprotected_weight = 0;
};

Opening opening_on(const Cluster& cluster, std::span<Host* const> hosts);

}  // namespace gpurota::policy
