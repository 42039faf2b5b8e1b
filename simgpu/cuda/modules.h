// Modules and libraries, and the functions in them.
#pragma once

#include "simgpu/cuda/driver.h"

namespace gpurota::simgpu {

struct Function {
  std::shared_ptr<Context> context;
  std::string name;
};

/// Fails for a function whose context has been destroyed.
CUresult find_function(CUfunction handle, std::shared_ptr<Function>& function);

}  // namespace gpurota::simgpu
