// Jobs that start together. See `JobSpec::parts`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "scheduler/policy/state/cluster.h"

namespace gpurota::policy {

/// In the order in which to seat them: those with the least choice first. Empty if one is unknown or holds
/// GPUs.
std::vector<Job*> parts_of(Cluster& cluster, const Job& whole);

/// Why `parts` could not be seated together on the known hosts, were those all empty and open.
std::optional<std::string> impossible_together(const Cluster& cluster, const JobSpec& whole,
                                               const std::vector<JobSpec>& parts);

}  // namespace gpurota::policy
