// Tells the driver which GPU takes the place of which, when a job moves.
#pragma once

#include <string>
#include <vector>

#include "ckpt/gpu_mover.h"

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

}  // namespace gpurota::ckpt
