// Headroom: GPUs that a new job can have with the least delay, because they are free or hold an unprotected
// job of one GPU. A large cluster keeps a few that way. They stay at work all the while.
#pragma once

#include "scheduler/policy/state/cluster.h"

namespace gpurota::policy {

struct Claim;

/// Whether the little that is left is for debug jobs, and not for batch jobs of one GPU.
bool headroom_is_for_debug(const Cluster& cluster);

/// Whether the claim must leave free GPUs to a waiting unallocated job, which keeps them as headroom.
bool leaves_free_gpus(const Cluster& cluster, const Claim& claim);
/// Whether it must leave `holder` where it is, for the same reason.
bool leaves_holder(const Cluster& cluster, const Claim& claim, const Job& holder);

}  // namespace gpurota::policy
