// The rules and defaults for a new job.
#pragma once

#include <string>
#include <vector>

#include "scheduler/budgets/access.h"
#include "scheduler/leader/state.h"

namespace gpurota::leader {

struct Admitted {
  /// With the next id, and with the environment still in its spec.
  Job job;
  /// Hints for the submitter.
  std::vector<std::string> notes;
};

/// The job that `caller` would get for `asked`, or one line that says why there can be none.
Result<Admitted> admit(const State& state, const proto::User& caller, const proto::JobSpec& asked);

/// Whether the queue can take so many more.
Result<> check_room(const State& state, size_t jobs);

Person person_of(const proto::User& user);

}  // namespace gpurota::leader
