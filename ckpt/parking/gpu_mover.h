// Moves the GPU memory of CUDA processes out to host memory and back, with the driver's checkpoint calls.
// Nothing else knows how that is done, so a faster mover would replace only this.
#pragma once

#include <sys/types.h>

#include <string>
#include <utility>
#include <vector>

#include "base/nvidia/cuda_abi.h"
#include "ckpt/parking/driver_helpers.h"
#include "ckpt/setback.h"

namespace gpurota::ckpt {

/// {the GPU that a process had, the one that it gets}, by UUID. Empty means the same GPUs.
using GpuPairs = std::vector<std::pair<std::string, std::string>>;

/// Every call asks the driver where each process stands and goes on from there, so any of them can be
/// repeated after a crash. The processes must not be frozen. One that ends meanwhile is passed over.
class GpuMover {
 public:
  explicit GpuMover(Seconds lock_timeout) : lock_timeout_(lock_timeout) {}

  /// As for DriverHelpers.
  void excuse_while(std::function<bool()> excuse) { helpers_.excuse_while(std::move(excuse)); }
  void dismiss_helpers() { helpers_.dismiss(); }

  /// Whether this driver can do it at all.
  Result<> probe();

  /// Those of `pids` that have initialised CUDA.
  Result<std::vector<pid_t>> cuda_processes(const std::vector<pid_t>& pids);

  /// Waits for their queued work, and blocks their later CUDA calls.
  [[nodiscard]] Attempt lock(const std::vector<pid_t>& pids);

  /// Takes locked processes off their GPUs. `bytes` sets the deadline.
  [[nodiscard]] Attempt evacuate(const std::vector<pid_t>& pids, Bytes bytes);

  /// Puts evacuated processes back, still locked. The caller must have proved that there is room: a restore
  /// that runs out of it loses the process. A passing setback means that nothing has changed.
  [[nodiscard]] Attempt bring_back(const std::vector<pid_t>& pids, const GpuPairs& pairs, Bytes bytes);

  [[nodiscard]] Attempt unlock(const std::vector<pid_t>& pids);

 private:
  struct Transition;
  Result<cuda::CUprocessState> state_of(pid_t pid, Seconds deadline);
  Attempt advance(pid_t pid, const Transition& transition);
  Attempt advance_all(const std::vector<pid_t>& pids, const Transition& transition);

  Seconds lock_timeout_;
  DriverHelpers helpers_;
};

}  // namespace gpurota::ckpt
