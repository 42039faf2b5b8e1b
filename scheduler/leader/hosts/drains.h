// What a drain asks of each job and when, and how far it has got. A drain only sends jobs away: the policy
// places them.
#pragma once

#include <optional>
#include <string>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

struct Departure {
  proto::Goal goal = proto::GOAL_EVACUATE;
  std::string reason;
  bool cuts_window = false;
  /// Not before this.
  policy::Time due{};
};

/// Nothing unless the job is in the way of a drain.
std::optional<Departure> departure_of(const State& state, const Job& job);

/// Sends away the jobs whose time has come.
void tend_drains(State& state);

/// These work from how things stand at this moment, and for a closure that is only proposed too.
proto::Closure closure_view(const State& state, const Host& host, const proto::ClosureEntry& closure);
proto::DrainView drain_view(const State& state, const Host& host, const proto::ClosureEntry& closure);
proto::HostState host_state(const State& state, const Host& host);

}  // namespace gpurota::leader
