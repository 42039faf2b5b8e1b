// What every call of the simulated libnvidia-ml.so.1 starts from. It holds no connection between calls, so it
// outlives a daemon's restart.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/nvidia/nvml_abi.h"
#include "base/nvidia/nvml_topology_abi.h"
#include "simgpu/health.h"
#include "simgpu/link.h"

namespace gpurota::simgpu {

using namespace nvml;

extern "C" {
#define SIMGPU_DECLARE(symbol, parameters) symbol##_fn symbol;
GPUROTA_NVML_FUNCTIONS(SIMGPU_DECLARE)
GPUROTA_NVML_TOPOLOGY_FUNCTIONS(SIMGPU_DECLARE)
#undef SIMGPU_DECLARE
nvmlErrorString_fn nvmlErrorString;
}

struct Session {
  std::string directory;
  HostInfo host;
  /// The host's GPUs that this process may open; NVML's indices count only these.
  std::vector<unsigned> visible;
  Fd hold;

  [[nodiscard]] GpuHealth health(unsigned gpu) const;
  [[nodiscard]] bool any_lost(GpuSet among) const;
};

/// Null unless NVML is initialised.
std::shared_ptr<const Session> current_session();

inline nvmlDevice_t handle_of(unsigned gpu) { return reinterpret_cast<nvmlDevice_t>(uintptr_t{gpu} + 1); }

/// Calls `answer(session)` once NVML is initialised and `output` is given.
template <class Answer>
nvmlReturn_t with_session(const void* output, Answer answer) {
  const auto session = current_session();
  if (!session) return NVML_ERROR_UNINITIALIZED;
  return output != nullptr ? answer(*session) : NVML_ERROR_INVALID_ARGUMENT;
}

/// Likewise `answer(session, gpu)`.
template <class Answer>
nvmlReturn_t with_gpu(nvmlDevice_t device, const void* output, Answer answer) {
  return with_session(output, [&](const Session& session) {
    for (const unsigned gpu : session.visible) {
      if (handle_of(gpu) != device) continue;
      const GpuHealth health = session.health(gpu);
      if (health.lost) return NVML_ERROR_GPU_IS_LOST;
      return health.reporting == Reporting::kSilent ? NVML_ERROR_UNKNOWN : answer(session, gpu);
    }
    return NVML_ERROR_INVALID_ARGUMENT;
  });
}

template <class T, class Value>
nvmlReturn_t give(T* output, Value value) {
  *output = static_cast<T>(value);
  return NVML_SUCCESS;
}

template <class T>
nvmlReturn_t give_constant(nvmlDevice_t device, T* output, T value) {
  return with_gpu(device, output, [&](const Session&, unsigned) { return give(output, value); });
}

}  // namespace gpurota::simgpu
