// What kernels do. The project's own are computed on the CPU; any other only takes time.
#pragma once

#include <array>

#include "simgpu/cuda/engine.h"

namespace gpurota::simgpu {

/// Every parameter of a known kernel has 64 bits.
using Arguments = std::array<uint64_t, 3>;

/// How many parameters the kernel takes; 0 for an unknown one, whose arguments are never read.
size_t parameter_count(std::string_view kernel);

Work kernel_work(const std::string& kernel, const Arguments& arguments);

}  // namespace gpurota::simgpu
