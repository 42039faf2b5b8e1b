// The BPF program that keeps a job away from the GPUs that it was not given.
#pragma once

#include <sys/types.h>

#include <vector>

#include "agent/sandbox/cgroup.h"

namespace gpurota::agent {

/// Denies the processes in `cgroup` each character device that has the major number of one of `gpus`, except
/// for `allowed` and the driver's control devices. Other devices stay usable. It replaces the cgroup's
/// earlier filter in one step, and lasts as long as the cgroup, whatever becomes of the agent.
Result<> filter_devices(const Cgroup& cgroup, const std::vector<dev_t>& gpus,
                        const std::vector<dev_t>& allowed);

}  // namespace gpurota::agent
