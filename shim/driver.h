// The driver's functions that the shim itself calls. They go straight to the driver, past the gate.
#pragma once

#include <atomic>

#include "base/nvidia/cuda_abi.h"

// clang-format off
#define GPUROTA_DRIVER_FUNCTIONS(X) \
  X(cuDeviceGetCount) X(cuDeviceGetUuid) X(cuDeviceTotalMem_v2) X(cuDeviceGetMemPool) X(cuDeviceGetDefaultMemPool) \
  X(cuDevicePrimaryCtxGetState) X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease_v2) \
  X(cuCtxGetCurrent) X(cuCtxSetCurrent) X(cuCtxPushCurrent_v2) X(cuCtxPopCurrent_v2) X(cuCtxGetDevice) \
  X(cuCtxSynchronize) X(cuCtxDestroy_v2) \
  X(cuEventCreate) X(cuEventDestroy_v2) X(cuEventRecord) X(cuEventElapsedTime) \
  X(cuMemFreeAsync) X(cuMemPoolGetAttribute) X(cuMemPoolTrimTo) \
  X(cuStreamGetCtx) X(cuStreamSynchronize) X(cuStreamIsCapturing)
// clang-format on

namespace gpurota::shim {

/// Finds them. It takes the loader's lock, so it is for the program's threads: one of them may hold that lock
/// while it waits at the gate.
void find_driver_functions();

namespace driver {

#define GPUROTA_DECLARE(name) inline std::atomic<cuda::name##_fn*> name{nullptr};
GPUROTA_DRIVER_FUNCTIONS(GPUROTA_DECLARE)
#undef GPUROTA_DECLARE

template <class Function, class... Arguments>
cuda::CUresult result_of(const std::atomic<Function*>& function, Arguments... arguments) {
  Function* found = function;
  return found != nullptr ? found(arguments...) : cuda::CUDA_ERROR_NOT_FOUND;
}

template <class Function, class... Arguments>
bool succeeds(const std::atomic<Function*>& function, Arguments... arguments) {
  return result_of(function, arguments...) == cuda::CUDA_SUCCESS;
}

/// Makes a context current for a scope, if it is not.
class InContext {
 public:
  explicit InContext(cuda::CUcontext context);
  InContext(const InContext&) = delete;
  ~InContext();

 private:
  bool pushed_;
};

/// Null if there is none.
cuda::CUcontext current_context();
/// -1 if it cannot be told.
cuda::CUdevice device_of(cuda::CUcontext context);
bool primary_is_active(cuda::CUdevice device);

}  // namespace driver
}  // namespace gpurota::shim
