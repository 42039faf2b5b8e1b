// What the workloads' use of the driver has in common.
#pragma once

#include "base/nvidia/cuda_driver.h"

/// Calls the driver, and returns its failure from the enclosing function.
#define CUDA(driver, function, ...)                                                                \
  TRY((driver).function == nullptr ? Result<>(fail("the driver has no " #function "; upgrade it")) \
                                   : check_cuda((driver).function(__VA_ARGS__), #function))

namespace gpurota {

/// Makes the GPU's primary context the calling thread's current one.
inline Result<cuda::CUcontext> enter_context(const CudaDriver& driver, int ordinal) {
  cuda::CUdevice device = 0;
  cuda::CUcontext context = nullptr;
  CUDA(driver, cuDeviceGet, &device, ordinal);
  CUDA(driver, cuDevicePrimaryCtxRetain, &context, device);
  CUDA(driver, cuCtxSetCurrent, context);
  return context;
}

}  // namespace gpurota
