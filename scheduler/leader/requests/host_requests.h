// What all orders about hosts have in common.
#pragma once

#include <cstddef>
#include <string>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

constexpr int kMostTargets = 10000;
constexpr size_t kLongestReason = 1024;

/// Never null. The failure names the nearest host that there is.
Result<Host*> find_host(State& state, const std::string& name);

}  // namespace gpurota::leader
