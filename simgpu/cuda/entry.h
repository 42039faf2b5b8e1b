// Declares the library's exported functions from the ABI's tables, so that a definition with another
// signature does not compile and a missing one does not link.
#pragma once

#include "base/nvidia/cuda_abi.h"

namespace gpurota::simgpu {

using namespace cuda;

extern "C" {
#define SIMGPU_PLAIN(name, suffix, ...) name##suffix##_fn name##suffix;
#define SIMGPU_STREAM(name, suffix, version, per_thread, ...) \
  name##suffix##_fn name##suffix, name##suffix##per_thread;
GPUROTA_CUDA_PLAIN_FUNCTIONS(SIMGPU_PLAIN)
GPUROTA_CUDA_STREAM_FUNCTIONS(SIMGPU_STREAM)
#undef SIMGPU_STREAM
#undef SIMGPU_PLAIN
}

/// The checkpoint calls. lookup.cc exports them if the simulated driver is new enough to have them.
namespace caller {
#define SIMGPU_PLAIN(name, ...) name##_fn name;
GPUROTA_CUDA_CHECKPOINT_FUNCTIONS(SIMGPU_PLAIN)
#undef SIMGPU_PLAIN
}  // namespace caller

/// Stores a function's answer.
template <class T, class Value>
CUresult give(T* output, Value value) {
  if (output == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *output = static_cast<T>(value);
  return CUDA_SUCCESS;
}

}  // namespace gpurota::simgpu

/// Returns a failed CUresult from the enclosing function.
#define CU_TRY(...)                                                                      \
  do {                                                                                   \
    if (const CUresult failure = (__VA_ARGS__); failure != CUDA_SUCCESS) return failure; \
  } while (false)

/// Defines a function's legacy and per-thread symbols. The expression may use `call`.
#define STREAM_ENTRY(symbol, per_thread, parameters, ...) \
  CUresult symbol parameters {                            \
    Call call(DefaultStream::kLegacy);                    \
    CU_TRY(call.status());                                \
    return __VA_ARGS__;                                   \
  }                                                       \
  CUresult symbol##per_thread parameters {                \
    Call call(DefaultStream::kPerThread);                 \
    CU_TRY(call.status());                                \
    return __VA_ARGS__;                                   \
  }
