// Answering `suspend` for an array or a job file, which stands for several jobs.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

bool awaits_suspension(const Waiter& waiter);

/// What a request names, and how its answer speaks of it.
struct SuspendedWhole {
  JobId id = 0;
  /// `members` or `replicas`.
  std::string_view parts;
  std::function<std::string(const Job&)> name_of_part;
  std::function<proto::JobView()> view;
};

/// Once nothing is asked of any of `parts`, answers those who wait for the whole: with its view if every part
/// got as far as they asked, and otherwise with why one did not.
void answer_joint_suspensions(State& state, const SuspendedWhole& whole, const std::vector<Job*>& parts);

}  // namespace gpurota::leader
