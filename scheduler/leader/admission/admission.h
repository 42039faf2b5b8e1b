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

/// The rules that need no look at the cluster, for a spec whose defaults are filled in.
Result<> check_spec(const proto::JobSpec& spec);

/// Whether the queue can take so many more.
Result<> check_room(const State& state, size_t jobs);

/// The log of the job with this id, for the pattern that was asked for.
Result<std::string> output_path(const proto::JobSpec& spec, JobId id, const std::string& asked,
                                uint32_t rank);

/// Where one host of a gang writes. All write to the job's log, unless its pattern has a `%n`.
std::string log_of(const Job& job, uint32_t rank);

Person person_of(const proto::User& user);

}  // namespace gpurota::leader
