#include "shim/contexts.h"

#include <atomic>

#include "shim/pacing.h"
#include "shim/support.h"

namespace gpurota::shim {
namespace {

using namespace cuda;
using namespace driver;

struct Capture {
  CUstream stream;
  pthread_t thread;
  CUcontext context;
  CUdevice device;
};

struct State {
  /// Held through a wait for the GPU. Taken before `lists`.
  pthread_mutex_t synchronization = PTHREAD_MUTEX_INITIALIZER;
  /// Never held across a call to the driver.
  pthread_mutex_t lists = PTHREAD_MUTEX_INITIALIZER;
  /// Primary contexts are not here. The driver is asked for those, since libraries have private ways to them.
  List<CUcontext> contexts;
  List<Capture> captures;
};

constinit State state;
std::atomic<bool> capturing{false};
std::atomic<uint32_t> begun{0};
std::atomic<bool> exiting{false};

CUstream per_thread_stream() { return reinterpret_cast<CUstream>(kStreamPerThread); }

/// The legacy stream cannot be captured, so in a capture the null stream is the thread's own.
CUstream explicit_stream(CUstream stream) { return stream != nullptr ? stream : per_thread_stream(); }

template <class Matches>
void remove_captures(Matches matches, size_t limit = -1) {
  const Locked locked(state.lists);
  state.captures.remove_if(matches, limit);
  capturing = state.captures.size() > 0;
}

CUcontext created_context(size_t index) {
  const Locked locked(state.lists);
  return index < state.contexts.size() ? state.contexts[index] : nullptr;
}

/// An error means that the context has faulted, and then its work has stopped as well.
void synchronize(CUcontext context) {
  if (!succeeds(cuCtxSetCurrent, context)) return;
  succeeds(cuCtxSynchronize);
  succeeds(cuCtxSetCurrent, nullptr);
}

}  // namespace

bool synchronize_contexts() {
  const Locked locked(state.synchronization);
  if (capturing || exiting) return false;
  for (size_t index = 0; CUcontext context = created_context(index); ++index) synchronize(context);
  int devices = 0;
  if (!succeeds(cuDeviceGetCount, &devices)) return true;  // The driver is not initialised.
  // Green contexts are waited for with their device's primary context.
  for (CUdevice device = 0; device < devices; ++device) {
    CUcontext context = nullptr;
    if (!primary_is_active(device) || !succeeds(cuDevicePrimaryCtxRetain, &context, device)) continue;
    synchronize(context);
    succeeds(cuDevicePrimaryCtxRelease_v2, device);
  }
  return true;
}

void hold_synchronization() { pthread_mutex_lock(&state.synchronization); }
void allow_synchronization() { pthread_mutex_unlock(&state.synchronization); }

void unless_exiting(void (*use_driver)()) {
  const Locked locked(state.synchronization);
  if (!exiting) use_driver();
}

void end_synchronization() {
  exiting = true;
  end_pacing();
  await_unlocked(state.synchronization);
}

void context_created(CUcontext context) {
  const Locked locked(state.lists);
  state.contexts.add(context);
}

void context_detached(CUcontext context) {
  const Locked locked(state.lists);
  state.contexts.remove_if([&](CUcontext other) { return other == context; }, 1);
}

void context_destroyed(CUcontext context) {
  remove_captures([&](const Capture& capture) { return capture.context == context; });
  const Locked locked(state.lists);
  state.contexts.remove_if([&](CUcontext other) { return other == context; });
}

void primary_context_released(CUdevice device) {
  if (!capturing || primary_is_active(device)) return;
  remove_captures([&](const Capture& capture) {
    for (size_t index = 0; index < state.contexts.size(); ++index) {
      if (state.contexts[index] == capture.context) return false;
    }
    return capture.device == device;
  });
}

bool capture_is_open() { return capturing; }
uint32_t captures_begun() { return begun; }

void capture_begins(CUstream stream) {
  Capture capture{.stream = explicit_stream(stream), .thread = pthread_self(), .device = -1};
  succeeds(cuCtxGetCurrent, &capture.context);
  succeeds(cuCtxGetDevice, &capture.device);
  // The gate may have opened again while the watcher is still waiting for the GPU.
  const Locked no_wait_under_way(state.synchronization);
  {
    const Locked locked(state.lists);
    state.captures.add(capture);
    capturing = true;
    ++begun;
  }
  await_event_calls();
}

void capture_ended(CUstream stream) {
  if (!capturing) return;
  stream = explicit_stream(stream);
  const auto matches = [&](const Capture& capture) {
    return capture.stream == stream && (stream != per_thread_stream() || capture.thread == pthread_self());
  };
  remove_captures(matches, 1);
}

void capture_may_have_ended(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  succeeds(cuStreamIsCapturing, explicit_stream(stream), &status);
  if (status == CU_STREAM_CAPTURE_STATUS_NONE) capture_ended(stream);
}

void thread_ends() { capture_ended(per_thread_stream()); }

void forget_contexts_after_fork() {
  state = State{};
  capturing = false;
}

}  // namespace gpurota::shim
