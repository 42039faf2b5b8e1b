// Whether a job's command could run, and its log be written.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "proto/job.pb.h"

namespace gpurota::cli {

/// Whether the job's command could be run here, with the job's PATH.
Result<> check_program(const proto::JobSpec& spec);
Result<> check_log(const std::string& pattern);

/// Whether `argv` asks a container daemon to start its work, which would then be outside the job.
bool starts_docker_container(const std::vector<std::string_view>& argv);

}  // namespace gpurota::cli
