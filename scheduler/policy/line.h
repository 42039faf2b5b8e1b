// The waiting jobs of all accounts in one order, for showing.
#pragma once

#include "scheduler/policy/state/cluster.h"

namespace gpurota::policy {

/// See `Policy::line`.
Line line_of(Cluster& cluster, size_t most);

}  // namespace gpurota::policy
