// One round of decisions.
#pragma once

#include "scheduler/policy/state/cluster.h"

namespace gpurota::policy {

/// Goes through the waiting jobs that are worth a look, best claim first, and starts each, preempts for it,
/// reserves for it or leaves it. A round does a bounded amount of work; if that is not enough, `Plan::next`
/// asks for another at once.
Plan run_round(Cluster& cluster);

}  // namespace gpurota::policy
