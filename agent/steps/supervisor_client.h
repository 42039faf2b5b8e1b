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

/// Ends an idle supervisor that an upgrade has left behind, so that the next request starts the installed
/// one. An earlier release would close the job's inner connections in a dump, which this one no longer looks
/// for.
void retire_outdated_supervisor(const JobDirectory& directory);

/// For one that is stuck, as on a file server that does not answer. Its CRIU and the job are killed with it.
void kill_supervisor(const JobDirectory& directory);

/// Waits until neither a supervisor nor its CRIU is at work on the job. Past `timeout` it kills the
/// supervisor, and fails.
Result<> await_supervisor_end(const JobDirectory& directory, Seconds timeout);

}  // namespace gpurota::agent
