// Hosts that are held back from protected work, and the jobs that they are held for.
#pragma once

#include "scheduler/policy/state/cluster.h"

namespace gpurota::policy {

/// Places, before anyone else has a look, each waiting job that replaces a failed member.
void place_replacements(Cluster& cluster, Plan& plan);

/// Brings each domain as near to its number of spares as it can come without preempting anyone.
void choose_spares(Cluster& cluster, Plan& plan);

}  // namespace gpurota::policy
