// Starts a job's init inside its confinement, as its owner.
#pragma once

#include <functional>
#include <string>

#include "agent/job_directory.h"
#include "base/fd.h"
#include "ckpt/setback.h"

namespace gpurota::agent {

struct JobLog {
  Fd file;
  /// Where it really is, with no link on the way.
  std::string path;
};

/// Opens or creates a log for appending, with its owner's rights. Links are followed only if `follow`.
Result<JobLog> open_log(const proto::JobSpec& spec, const std::string& path, bool follow);

struct LaunchFiles {
  int log = -1;
  int status = -1;
};

/// The init runs nothing until `on_created` has made its pid durable. A lasting setback is one that the job's
/// own request caused. Only for a process with one thread.
[[nodiscard]] ckpt::Attempt launch(const JobDirectory& directory, const proto::SupervisorRequest& request,
                                   LaunchFiles files, const std::function<Result<>(pid_t)>& on_created);

}  // namespace gpurota::agent
