// The images on this host's own disk: their quotas, and the deletion of those that no record names.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "agent/host/host.h"
#include "agent/job_directory.h"
#include "agent/logic/job_logic.h"

namespace gpurota::agent {

struct Overdraft {
  Shortage whose = Shortage::kNone;
  std::string message;
};

/// The quota that `more` of `owner`'s images would exceed, if any. It reads every job's directory.
std::optional<Overdraft> exceeded_quota(const Host& host, std::optional<uid_t> owner, Bytes more);
Bytes free_space(const std::string& path);

/// The paths in the job's directory of images that `job` does not keep, apart from a dump under way.
std::vector<std::string> unkept_images(const JobDirectory& directory, const proto::JobRecord& job);

/// What deleting these directories would free: not the files that are also linked elsewhere.
Bytes bytes_only_in(const std::vector<std::string>& directories);

}  // namespace gpurota::agent
