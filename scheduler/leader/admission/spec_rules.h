// The rules for a job that need no look at the cluster.
#pragma once

#include <cstddef>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

constexpr size_t kLongestName = 1024;

/// The command, the environment, and the names and paths.
Result<> check_command(const proto::JobSpec& spec);
/// The amounts, times and choices, for a spec whose defaults are filled in.
Result<> check_terms(const proto::JobSpec& spec);

}  // namespace gpurota::leader
