// Keeps running jobs charged, or free, as their accounts' caps and budgets say.
#pragma once

#include "scheduler/policy/state/cluster.h"

namespace gpurota::policy {

/// Reclassifies what must be, and brings `plan.next` forward to when more may have to be.
void review_funding(Cluster& cluster, Plan& plan);

}  // namespace gpurota::policy
