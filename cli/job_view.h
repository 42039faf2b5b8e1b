// How a job is shown, in words and in JSON.
#pragma once

#include <string>

#include "cli/json.h"
#include "proto/client.pb.h"

namespace gpurota::cli {

Json job_json(const proto::JobView& job);

/// The owner's name, or the uid of one who has none.
std::string owner_of(const proto::JobView& job);
/// As typed after --class.
std::string class_of(const proto::JobSpec& spec);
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
