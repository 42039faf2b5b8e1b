#include "shim/driver.h"

#include <dlfcn.h>

#include "shim/loader.h"

namespace gpurota::shim {

void find_driver_functions() {
  if (driver::cuStreamIsCapturing != nullptr) return;  // It is the last to be found.
#define GPUROTA_FIND(name) driver::name = reinterpret_cast<cuda::name##_fn*>(driver_symbol(#name));
  GPUROTA_DRIVER_FUNCTIONS(GPUROTA_FIND)
  dlerror();
}

namespace driver {

InContext::InContext(cuda::CUcontext context)
    : pushed_(context != current_context() && succeeds(cuCtxPushCurrent_v2, context)) {}

InContext::~InContext() {
  cuda::CUcontext popped = nullptr;
  if (pushed_) succeeds(cuCtxPopCurrent_v2, &popped);
}

cuda::CUcontext current_context() {
  cuda::CUcontext context = nullptr;
  return succeeds(cuCtxGetCurrent, &context) ? context : nullptr;
}

cuda::CUdevice device_of(cuda::CUcontext context) {
  if (context == nullptr) return -1;
  const InContext inside(context);
  cuda::CUdevice device = -1;
  return succeeds(cuCtxGetDevice, &device) ? device : -1;
}

bool primary_is_active(cuda::CUdevice device) {
  unsigned flags = 0;
  int active = 0;
  return succeeds(cuDevicePrimaryCtxGetState, device, &flags, &active) && active != 0;
}

}  // namespace driver
}  // namespace gpurota::shim
