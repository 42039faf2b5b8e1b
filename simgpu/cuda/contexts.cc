// Primary and created contexts, and each thread's stack of them.
#include <algorithm>

#include "simgpu/cuda/events.h"
#include "simgpu/cuda/memory.h"
#include "simgpu/cuda/streams.h"

namespace gpurota::simgpu {
namespace {

CUresult create(CUcontext handle, CUdevice device, unsigned flags) {
  auto context = std::make_shared<Context>(Context{.handle = handle, .device = device, .flags = flags});
  CU_TRY(Block::create(device, driver().host.context_bytes, Block::Content::kNone, context->overhead));
  driver().contexts.objects[handle] = context;
  return CUDA_SUCCESS;
}

void destroy(Call& call, CUcontext handle) {
  std::shared_ptr<Context> context;
  if (driver().contexts.find(handle, context) != CUDA_SUCCESS) return;
  driver().contexts.remove(handle);
  forget_streams(*context);
  forget_events(*context);
  wait_for(call, last_tasks(*context));
  memory().unmap_all_of(*context);
  context->overhead.reset();
}

bool exists(CUcontext handle) { return driver().contexts.objects.contains(handle); }

bool is_primary(CUcontext handle) {
  const auto& devices = driver().devices;
  return std::any_of(devices.begin(), devices.end(),
                     [&](const Device& device) { return device.primary == handle; });
}

CUresult push(CUcontext handle) {
  ThreadState& thread = this_thread();
  if (!exists(handle) && !is_primary(handle)) return CUDA_ERROR_INVALID_CONTEXT;
  if (thread.depth == ThreadState::kMaxDepth) return CUDA_ERROR_OUT_OF_MEMORY;
  thread.contexts[thread.depth++] = handle;
  return CUDA_SUCCESS;
}

CUcontext current() {
  const ThreadState& thread = this_thread();
  return thread.depth > 0 ? thread.contexts[thread.depth - 1] : nullptr;
}

}  // namespace

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice ordinal) {
  ENTER();
  CU_TRY(driver().check(ordinal));
  if (context == nullptr) return CUDA_ERROR_INVALID_VALUE;
  Device& device = driver().devices[ordinal];
  if (!exists(device.primary)) CU_TRY(create(device.primary, ordinal, device.primary_flags));
  ++device.primary_users;
  return give(context, device.primary);
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice ordinal) {
  ENTER();
  CU_TRY(driver().check(ordinal));
  Device& device = driver().devices[ordinal];
  if (device.primary_users == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (--device.primary_users == 0) destroy(call, device.primary);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice ordinal) {
  ENTER();
  CU_TRY(driver().check(ordinal));
  destroy(call, driver().devices[ordinal].primary);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) { return cuDevicePrimaryCtxRelease_v2(device); }
CUresult cuDevicePrimaryCtxReset(CUdevice device) { return cuDevicePrimaryCtxReset_v2(device); }

CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice ordinal, unsigned flags) {
  ENTER();
  CU_TRY(driver().check(ordinal));
  Device& device = driver().devices[ordinal];
  device.primary_flags = flags;
  if (exists(device.primary)) driver().contexts.objects[device.primary]->flags = flags;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned* flags, int* active) {
  ENTER();
  CU_TRY(driver().check(ordinal));
  CU_TRY(give(flags, driver().devices[ordinal].primary_flags));
  return give(active, exists(driver().devices[ordinal].primary));
}

CUresult cuCtxCreate_v2(CUcontext* context, unsigned flags, CUdevice device) {
  ENTER();
  CU_TRY(driver().check(device));
  CU_TRY(give(context, reinterpret_cast<CUcontext>(new_handle())));
  CU_TRY(create(*context, device, flags));
  return push(*context);
}

CUresult cuCtxCreate_v4(CUcontext* context, CUctxCreateParams* /*parameters*/, unsigned flags,
                        CUdevice device) {
  return cuCtxCreate_v2(context, flags, device);
}

CUresult cuCtxDestroy_v2(CUcontext handle) {
  ENTER();
  if (!exists(handle) || is_primary(handle)) return CUDA_ERROR_INVALID_CONTEXT;
  if (current() == handle) --this_thread().depth;
  destroy(call, handle);
  return CUDA_SUCCESS;
}

CUresult cuCtxDetach(CUcontext handle) { return cuCtxDestroy_v2(handle); }

CUresult cuCtxPushCurrent_v2(CUcontext handle) {
  ENTER();
  return push(handle);
}

CUresult cuCtxPopCurrent_v2(CUcontext* handle) {
  ENTER();
  if (current() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (handle != nullptr) *handle = current();
  --this_thread().depth;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext handle) {
  ENTER();
  if (handle != nullptr && !exists(handle) && !is_primary(handle)) return CUDA_ERROR_INVALID_CONTEXT;
  if (current() != nullptr) --this_thread().depth;
  return handle != nullptr ? push(handle) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* handle) {
  ENTER();
  return give(handle, current());
}

CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext handle) {
  ENTER();
  std::shared_ptr<Context> context;
  CU_TRY(call.context(context, handle));
  return give(device, context->device);
}

CUresult cuCtxGetDevice(CUdevice* device) { return cuCtxGetDevice_v2(device, nullptr); }

CUresult cuCtxGetFlags(unsigned* flags) {
  ENTER_CONTEXT();
  return give(flags, context->flags);
}

CUresult cuCtxGetApiVersion(CUcontext handle, unsigned* version) {
  ENTER();
  std::shared_ptr<Context> context;
  CU_TRY(call.context(context, handle));
  return give(version, 3020);
}

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  ENTER_CONTEXT();
  // Either may be null. An empty range says that streams have no priorities.
  give(least, 0);
  give(greatest, 0);
  return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext handle, unsigned flags) {
  ENTER_CONTEXT();
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  if (!exists(handle) || handle == context->handle) return CUDA_ERROR_INVALID_CONTEXT;
  if (driver().contexts.objects[handle]->device == context->device) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  return context->peers.insert(handle).second ? CUDA_SUCCESS : CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
}

CUresult cuCtxSynchronize_v2(CUcontext handle) {
  ENTER();
  std::shared_ptr<Context> context;
  CU_TRY(call.context(context, handle));
  return synchronise(call, *context);
}

CUresult cuCtxSynchronize() { return cuCtxSynchronize_v2(nullptr); }

}  // namespace gpurota::simgpu
