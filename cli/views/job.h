// How a job is shown in words.
#pragma once

#include <string>

#include "proto/client.pb.h"
#include "scheduler/json/jobs.h"

namespace gpurota::cli {

/// As typed after -G, with the weight of a job that shares them: `2`, `h100:4`, `1@30%`.
std::string gpus_of(const proto::JobView& job);
/// Empty if it has none.
std::string exit_code_of(const proto::JobView& job);
/// `job 7 is parked: suspended by its owner`.
std::string describe_state(const proto::JobView& job);

/// Everything that is known of the job, with its stints.
void print_job(const proto::JobView& job);

/// The exit code of `wait` and `run` for a job that has ended. Says why, unless the job completed.
int report_end(const proto::JobView& job);

}  // namespace gpurota::cli
