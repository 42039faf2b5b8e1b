// The agent's side of a job's supervisor.
#pragma once

#include <optional>

#include "agent/job_directory.h"
#include "agent/sandbox/cgroup.h"
#include "ckpt/setback.h"

namespace gpurota::agent {

/// Blocks until the request has been carried out. Starts a supervisor, in `home`, if the job has none.
[[nodiscard]] ckpt::Attempt ask_supervisor(const JobDirectory& directory, const std::optional<Cgroup>& home,
                                           proto::SupervisorRequest request);

/// Waits until neither a supervisor nor its CRIU is at work on the job. Past `timeout` it kills the
/// supervisor, and fails.
Result<> await_supervisor_end(const JobDirectory& directory, Seconds timeout);

}  // namespace gpurota::agent
