// Whether the cluster could ever run a job, and if not, what it lacks.
#pragma once

#include <string>
#include <vector>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// The first few, for a refusal.
std::string some_of(std::vector<std::string> names);

Result<> check_adoption(const State& state, const proto::JobSpec& spec);
/// Also finds out whether the job is a gang.
Result<> check_fit(const State& state, Job& job);
/// For `--same`.
Result<> check_same(const State& state, const Job& job);

}  // namespace gpurota::leader
