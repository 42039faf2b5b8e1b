// Initialisation, and the way into every call.
#include "simgpu/cuda/driver.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "base/ranges.h"
#include "base/text.h"
#include "simgpu/cuda/checkpoint.h"
#include "simgpu/cuda/engine.h"

namespace gpurota::simgpu {
namespace {

bool forked = false;

/// An index into `allowed`, or enough of a UUID to tell one of them from the rest.
std::optional<unsigned> named_gpu(std::string_view name, const std::vector<unsigned>& allowed,
                                  const HostInfo& host) {
  if (const auto index = parse_number<size_t>(name)) {
    return *index < allowed.size() ? std::optional(allowed[*index]) : std::nullopt;
  }
  const auto matches = [&](unsigned gpu) { return host.gpus[gpu].uuid_text.get().starts_with(name); };
  if (!name.starts_with("GPU-") || std::count_if(allowed.begin(), allowed.end(), matches) != 1)
    return std::nullopt;
  return *std::find_if(allowed.begin(), allowed.end(), matches);
}

/// Applies CUDA_VISIBLE_DEVICES, whose list ends at its first invalid entry.
CUresult choose_gpus(std::vector<unsigned>& gpus, const HostInfo& host) {
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (list == nullptr) return CUDA_SUCCESS;
  const std::vector<unsigned> allowed = std::exchange(gpus, {});
  for (const std::string_view name : split(list, ",")) {
    const auto gpu = named_gpu(trim(name), allowed, host);
    if (!gpu) break;
    if (contains(gpus, *gpu)) return CUDA_ERROR_INVALID_DEVICE;
    gpus.push_back(*gpu);
  }
  return CUDA_SUCCESS;
}

CUresult initialise(Driver& state) {
  state.directory = device_directory();
  auto attachment = Attachment::open(state.directory);
  const auto host = read_host(state.directory);
  if (!attachment || !host) return CUDA_ERROR_NO_DEVICE;
  state.host = *host;

  std::vector<unsigned> gpus = allowed_gpus(state.directory, *host);
  state.filtered = gpus.size() < host->gpu_count;
  CU_TRY(choose_gpus(gpus, *host));
  if (gpus.empty()) return CUDA_ERROR_NO_DEVICE;
  if (std::ranges::any_of(gpus, [&](unsigned gpu) { return attachment->health(gpu).lost; }))
    return CUDA_ERROR_UNKNOWN;
  for (const unsigned gpu : gpus) {
    state.devices.push_back({.gpu = gpu, .primary = reinterpret_cast<CUcontext>(new_handle())});
  }

  if (const char* job = std::getenv("GPUROTA_JOB_ID")) state.job = job;
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  CU_TRY(start_restore_thread());
  start_engine();
  state.attachment = std::move(attachment);
  return CUDA_SUCCESS;
}

}  // namespace

uintptr_t new_handle() {
  static std::atomic<uintptr_t> last = 0x10000;
  return last += 16;
}

ThreadState& this_thread() {
  thread_local ThreadState state;
  if (state.id == 0) state.id = new_handle();
  return state;
}

void start_thread(const char* name, void (*body)()) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread([name, body] {
    pthread_setname_np(pthread_self(), name);
    body();
  }).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

std::unique_ptr<Attachment> Attachment::open(const std::string& directory) {
  auto link = Link::open(directory);
  if (!link) return nullptr;
  Fd control(::open((directory + kControlFile).c_str(), O_RDONLY | O_CLOEXEC));
  if (!control) return nullptr;
  void* page = ::mmap(nullptr, sizeof(ControlFile), PROT_READ, MAP_SHARED, control.get(), 0);
  if (page == MAP_FAILED) return nullptr;
  return std::make_unique<Attachment>(std::move(*link), std::move(control), page);
}

Attachment::~Attachment() { ::munmap(page_, sizeof(ControlFile)); }

CUresult fault_of(Context& context) {
  const Attachment* attachment = driver().attachment.get();
  if (context.fault != CUDA_SUCCESS || attachment == nullptr) return context.fault;
  const GpuHealth& health = attachment->health(driver().devices[context.device].gpu);
  const double since = unix_seconds(context.since);
  if (health.ruined_at > since) {
    context.fault = health.uncorrected_errors > 0 ? CUDA_ERROR_ECC_UNCORRECTABLE : CUDA_ERROR_LAUNCH_FAILED;
  } else if (health.faulted_at > since && health.victim == attachment->client) {
    context.fault = CUDA_ERROR_ILLEGAL_ADDRESS;
  }
  return context.fault;
}

Call::Call(DefaultStream default_stream) : default_stream(default_stream) {
  // In a forked child the mutex may belong to a thread that was left behind.
  if (forked || this_thread().runs_host_functions) {
    status_ = forked ? CUDA_ERROR_NOT_INITIALIZED : CUDA_ERROR_NOT_PERMITTED;
    return;
  }
  Driver& state = driver();
  lock = Lock(state.mutex);
  state.changed.wait(lock, [&] { return state.state == CU_PROCESS_STATE_RUNNING && !state.locking; });
  ++state.active_calls;
  if (state.initialised != CUDA_SUCCESS) status_ = CUDA_ERROR_NOT_INITIALIZED;
}

Call::~Call() {
  if (lock.owns_lock() && --driver().active_calls == 0 && driver().locking) driver().changed.notify_all();
}

CUresult Call::context(std::shared_ptr<Context>& context, CUcontext handle) const {
  const ThreadState& thread = this_thread();
  if (handle == nullptr && thread.depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (driver().contexts.find(handle != nullptr ? handle : thread.contexts[thread.depth - 1], context) !=
      CUDA_SUCCESS) {
    return handle != nullptr ? CUDA_ERROR_INVALID_CONTEXT : CUDA_ERROR_CONTEXT_IS_DESTROYED;
  }
  return fault_of(*context);
}

CUresult cuInit(unsigned flags) {
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  const Call call;
  if (!call.lock.owns_lock()) return call.status();
  Driver& state = driver();
  if (state.initialised == CUDA_ERROR_NOT_INITIALIZED) state.initialised = initialise(state);
  return state.initialised;
}

}  // namespace gpurota::simgpu
