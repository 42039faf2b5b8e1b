// Why a job is where it is, from the same claims and searches that decide.
#pragma once

#include "scheduler/policy/state/cluster.h"

namespace gpurota::policy {

/// `job` need not be in the cluster: one from `Cluster::describe` is taken as waiting.
Explanation explain_job(Cluster& cluster, Job& job);

}  // namespace gpurota::policy
