// The agent checks for itself what the leader should already have seen to.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "agent/config.h"
#include "proto/host.pb.h"
#include "proto/job_directory.pb.h"

namespace gpurota::agent {

/// Why `assignment` cannot have its GPUs beside the jobs that hold some, or empty if it can.
/// `taken` are the GPUs that outsiders use.
std::string why_not_grant(const proto::Assignment& assignment, const Config& config,
                          const proto::HostInfo& host, const std::vector<const proto::JobRecord*>& holders,
                          const std::set<std::string>& taken);

}  // namespace gpurota::agent
