// Tells the driver which GPU takes the place of which, when a job moves.
#pragma once

#include <string>
#include <vector>

#include "ckpt/parking/gpu_mover.h"

namespace gpurota::ckpt {

/// The driver wants a pair for every GPU that the process could see. NVIDIA does not say whether a device
/// filter shortens that list, so the agent finds out which of these its driver takes.
enum class PairForm {
  /// The job's own GPUs.
  kVisible,
  /// All of the host's.
  kPermutation,
};

/// Empty if `from` and `to`, which are equally long, name the same GPUs. A GPU in both stays where it is.
GpuPairs pair_gpus(const std::vector<std::string>& from, const std::vector<std::string>& to,
                   const std::vector<std::string>& host, PairForm form);

/// The same for a job that comes from another host. Where all of that host's GPUs must be named, those that
/// the job did not use get this host's others, for as long as there are any.
GpuPairs pair_across_hosts(const std::vector<std::string>& from, const std::vector<std::string>& to,
                           const std::vector<std::string>& old_host, const std::vector<std::string>& new_host,
                           PairForm form);

}  // namespace gpurota::ckpt
