// Where a job's output goes.
#pragma once

#include <cstdint>
#include <string>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// The log of the job with this id, for the pattern that was asked for.
Result<std::string> output_path(const proto::JobSpec& spec, JobId id, const std::string& asked,
                                uint32_t rank);

/// Where one host of a gang writes. All write to the job's log, unless its pattern has a `%n`.
std::string log_of(const Job& job, uint32_t rank);

}  // namespace gpurota::leader
