// Putting hosts back together: GPUs that are free but scattered are gathered by moving small jobs into them.
#pragma once

#include "scheduler/policy/search/placement.h"

namespace gpurota::policy {

/// A placement for the claim's job whose victims are unprotected, smaller than it, and all have free GPUs
/// to go to on the hosts `roomy`, so that nobody loses a turn.
Found find_move(const Cluster& cluster, const Claim& claim, std::span<Host* const> roomy);

/// See `Policy::gains_by_moving`.
bool starts_sooner_elsewhere(Cluster& cluster, Job& job, const HostSet& hosts, Seconds cost);

}  // namespace gpurota::policy
