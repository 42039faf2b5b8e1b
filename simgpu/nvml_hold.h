// The driver's file that a process keeps open for as long as it has NVML initialised. CRIU could not dump the
// real one, and a GPU cannot be reset under it. A checkpoint lets go of it, as drivers do from 570, so it is
// left only in a process that has not initialised CUDA.
#pragma once

#include <string>
#include <vector>

#include "base/fd.h"

namespace gpurota::simgpu {

/// Its holder has a read lock on byte N for each GPU N that it has open.
inline constexpr const char* kNvmlFile = "/nvidia-nvml";

Fd take_nvml_hold(const std::string& directory, const std::vector<unsigned>& gpus);

/// For the CUDA library, which shares no variable with NVML and so finds the descriptor in /proc. It keeps
/// its number throughout. Both do nothing in a process that has no hold.
void suspend_nvml_hold();
void resume_nvml_hold(const std::string& directory, const std::vector<unsigned>& gpus);

}  // namespace gpurota::simgpu
