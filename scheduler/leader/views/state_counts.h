// How an array's members, or a whole's replicas, add up.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

using StateCounts = std::map<proto::JobState, size_t>;

/// For those of which some have not ended. They run while any does.
proto::JobState joint_state(const StateCounts& counts);

/// `4 replicas: 1 pending, 3 running`, given the `noun` `replica`.
std::string describe_counts(const StateCounts& counts, std::string_view noun);

}  // namespace gpurota::leader
