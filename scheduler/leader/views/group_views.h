// A job that was submitted as groups, as clients see it.
#pragma once

#include <string>
#include <vector>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// With those that have ended.
std::vector<Job> all_replicas(State& state, const Job& whole);

/// `4 replicas: 1 pending, 3 running`.
std::string count_states(const std::vector<Job>& replicas);

/// Adds the replicas to the view of a whole, and sums them up in it. Without `with_stints`, each has only its
/// last stint.
void add_replicas(State& state, const Job& whole, bool with_stints, proto::JobView& view);

/// The job whose standing answers `why` for this one, and what to say before its reason.
struct Spokesman {
  JobId job = 0;
  std::string preface;
};
Spokesman spokesman_for(State& state, const Job& job);

}  // namespace gpurota::leader
