#pragma once

#include <string>
#include <vector>

#include "agent/config.h"
#include "proto/job_directory.pb.h"

namespace gpurota::agent {

/// The submitter's environment, with what gpurota adds for a launch. `kit_path` is as the job sees it.
std::vector<std::string> job_environment(const proto::JobRecord& job, const Config& config,
                                         const std::string& kit_path);

}  // namespace gpurota::agent
