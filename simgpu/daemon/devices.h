// The device directory, which plays the part of /dev.
#pragma once

#include <string>

#include "base/result.h"
#include "simgpu/wire.h"

namespace gpurota::simgpu {

/// Gives each of `host`'s GPUs the UUID that it always has in `directory`, then writes nvidiactl and, where
/// this process may, the device nodes. The caller holds the directory's lock.
Result<> create_devices(const std::string& directory, HostInfo& host);

}  // namespace gpurota::simgpu
