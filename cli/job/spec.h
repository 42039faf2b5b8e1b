// From the options of `submit` and `run` to a JobSpec.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/command.h"
#include "proto/job.pb.h"

namespace gpurota::cli {

/// The options that describe a job.
std::vector<Option> job_options();

/// A job that runs `argv` in this process's directory, environment and umask, with every default.
Result<proto::JobSpec> spec_for(const std::vector<std::string>& argv);

/// Sets what the `job_options` among `arguments` say. A refusal begins with its option.
Result<> read_job_options(const Arguments& arguments, proto::JobSpec& spec);

/// Both, and then `check_program` and `check_log`. Creates nothing, so a refusal leaves nothing behind.
Result<proto::JobSpec> read_job_spec(const Arguments& arguments);

/// `TERM`, `sigusr1`, `10`.
Result<int> parse_signal(std::string_view text);

/// A time as `parse_date_time` reads it, or a duration from `now`.
Result<double> parse_deadline(std::string_view text, double now);

}  // namespace gpurota::cli
