// An image is restored only by the driver that made it, so an upgrade can leave one with no host.
#pragma once

#include <string>
#include <vector>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// Warnings that name the jobs that could go on nowhere if these hosts were drained and got another driver,
/// and those that the drain alone would cost their state.
std::vector<std::string> stranded_by_upgrade(const State& state, const std::vector<Host*>& hosts);

}  // namespace gpurota::leader
