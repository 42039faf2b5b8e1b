// Turns what a process says about itself into the job that it asks to be.
#pragma once

#include <optional>
#include <vector>

#include "agent/host/host.h"
#include "proto/adoption.h"
#include "proto/job.pb.h"

namespace gpurota::agent {

/// The parts of a job that come from `request`, which is untrusted. Null if the process is after none of the
/// GPUs that this agent gives out; an error is for its owner to read.
Result<std::optional<proto::JobSpec>> read_adoption_request(const adoption::Request& request,
                                                            const std::vector<HostGpu>& gpus,
                                                            const proto::HostInfo& host);

}  // namespace gpurota::agent
