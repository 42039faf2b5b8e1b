// The park rung: a whole job off its GPUs, and back. Both directions can be repeated after a crash.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/nvidia/nvml.h"
#include "ckpt/job_processes.h"
#include "ckpt/parking/gpu_mover.h"
#include "ckpt/parking/host_memory.h"
#include "ckpt/setback.h"
#include "proto/checkpoint.pb.h"

namespace gpurota::ckpt {

/// What all jobs on a host share.
struct ParkTools {
  const Nvml& nvml;
  GpuMover& mover;
  HostMemory& memory;
};

/// What NVML says that `pids` have on `gpu`.
Result<Bytes> used_by(const Nvml& nvml, const std::string& gpu, const std::vector<pid_t>& pids);

Bytes total_used(const proto::ParkedState& state);

/// Moves the GPU memory of every process in `job` to host memory, and freezes the job.
///
/// `state` names the job's GPUs, and holds whatever an interrupted park had found. Once the job's queued work
/// has finished and before anything leaves a GPU, `on_locked` must make `state` durable.
/// After a setback the job is running again, unless it was lost.
[[nodiscard]] Attempt park(const ParkTools& tools, const JobProcesses& job, proto::ParkedState& state,
                           const std::function<Result<>()>& on_locked);

/// Proves that the memory in `state` fits on the GPUs that `pairs` sends it to.
Result<> check_room(const ParkTools& tools, const JobProcesses& job, const proto::ParkedState& state,
                    const GpuPairs& pairs);

/// Thaws a parked job and lets it use GPUs again; never without `check_room`.
/// After a setback the job is still parked, though perhaps thawed, unless it was lost.
[[nodiscard]] Attempt unpark(const ParkTools& tools, const JobProcesses& job, const proto::ParkedState& state,
                             const GpuPairs& pairs);

}  // namespace gpurota::ckpt
