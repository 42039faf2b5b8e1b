#include "base/nvidia/nvml_library.h"

#include <dlfcn.h>

#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "base/nvidia/nvml_access.h"
#include "base/threads.h"

namespace gpurota::nvml {

namespace {

struct Shared {
  std::mutex mutex;
  std::condition_variable changed;
  int calls = 0;
  /// Those of the calls that their callers have given up on.
  int overdue = 0;
  bool away = false;
  std::vector<EventSet> event_sets;

  /// Guards the rest, and is held during the driver's own initialisation and shutdown.
  std::mutex life;
  Api api;
  int users = 0;
  bool initialised = false;
};

/// Never destroyed, since a call may outlive the exit handlers.
Shared& shared() {
  static auto* const instance = new Shared;
  return *instance;
}

thread_local Seconds patience{};
thread_local Seconds spent_elsewhere{};

struct Errand {
  bool done = false;
  bool overdue = false;
  Seconds cpu{};
};

/// Waits for `work` as long as this thread's patience lasts.
Result<> within_patience(std::function<void()> work) {
  if (patience == Seconds(0)) {
    work();
    return {};
  }
  Shared& state = shared();
  std::unique_lock lock(state.mutex);
  const auto errand = std::make_shared<Errand>();
  std::thread([&state, errand, work = std::move(work)] {
    work();
    const Seconds cpu = thread_cpu_time();
    const std::lock_guard finished(state.mutex);
    errand->cpu = cpu;
    errand->done = true;
    if (errand->overdue) --state.overdue;
    state.changed.notify_all();
  }).detach();
  if (state.changed.wait_for(lock, patience, [&] { return errand->done; })) {
    spent_elsewhere += errand->cpu;
    return {};
  }
  errand->overdue = true;
  ++state.overdue;
  return fail("the driver has not answered for {}", format_duration(patience));
}

/// The caller holds `life`.
Result<> initialise(Shared& state) {
  if (state.initialised) return {};
  if (state.api.nvmlInit_v2.function == nullptr) {
    void* handle = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    if (handle == nullptr) return fail("cannot load NVML: {}; is NVIDIA's driver installed?", dlerror());
#define FIND(name, ...) state.api.name.function = reinterpret_cast<name##_fn*>(dlsym(handle, #name));
    GPUROTA_NVML_FUNCTIONS(FIND)
    GPUROTA_NVML_TOPOLOGY_FUNCTIONS(FIND)
    FIND(nvmlErrorString)
  }
  TRY(state.api.call(state.api.nvmlInit_v2));
  state.initialised = true;
  return {};
}

/// Likewise.
void shut_down(Shared& state) {
  std::unique_lock lock(state.mutex);
  const std::vector<EventSet> sets = std::exchange(state.event_sets, {});
  lock.unlock();
  for (const EventSet& set : sets) state.api.raw(state.api.nvmlEventSetFree, std::exchange(*set, nullptr));
  if (std::exchange(state.initialised, false)) state.api.raw(state.api.nvmlShutdown);
}

}  // namespace

Result<> Api::check(nvmlReturn_t code, std::string_view symbol) const {
  if (code == NVML_SUCCESS) return {};
  const char* meaning = nvmlErrorString.function != nullptr ? nvmlErrorString.function(code) : "error";
  return fail("{} failed: {} ({})", symbol, meaning, static_cast<int>(code));
}

nvmlReturn_t Api::find(const std::string& uuid, nvmlDevice_t& handle) const {
  const nvmlReturn_t code = raw(nvmlDeviceGetHandleByUUID, uuid.c_str(), &handle);
  if (code == NVML_SUCCESS || code == NVML_ERROR_NOT_FOUND) return code;
  // The search by UUID fails if any GPU is lost. One by index touches only that GPU.
  unsigned count = 0;
  raw(nvmlDeviceGetCount_v2, &count);
  for (unsigned index = 0; index < count; ++index) {
    if (raw(nvmlDeviceGetHandleByIndex_v2, index, &handle) == NVML_SUCCESS &&
        text(nvmlDeviceGetUUID, handle).value_or("") == uuid) {
      return NVML_SUCCESS;
    }
  }
  handle = nullptr;
  return code;
}

Result<nvmlDevice_t> Api::device(const std::string& uuid) const {
  nvmlDevice_t handle = nullptr;
  if (auto found = check(find(uuid, handle), nvmlDeviceGetHandleByUUID.symbol); !found)
    return found.error().within(uuid);
  return handle;
}

Result<> add_user() {
  return ask([](const Api& /*api*/) -> Result<> {
    const std::lock_guard lock(shared().life);
    TRY(initialise(shared()));
    ++shared().users;
    return {};
  });
}

void remove_user() {
  const std::lock_guard lock(shared().life);
  if (--shared().users == 0) shut_down(shared());
}

Result<> enter(std::function<void(const Api&)> work) {
  Shared& state = shared();
  std::unique_lock lock(state.mutex);
  if (patience > Seconds(0) && state.away) return fail("NVML is closed while a repair hook runs");
  if (patience > Seconds(0) && state.overdue > 0) return fail("the driver has yet to answer an earlier call");
  state.changed.wait(lock, [&] { return !state.away; });
  ++state.calls;
  lock.unlock();
  return within_patience([&state, work = std::move(work)] {
    work(state.api);
    const std::lock_guard finished(state.mutex);
    if (--state.calls == 0 && state.away) state.changed.notify_all();
  });
}

Result<EventSet> create_event_set(const Api& api) {
  auto set = std::make_shared<nvmlEventSet_t>();
  TRY(api.call(api.nvmlEventSetCreate, set.get()));
  const std::lock_guard lock(shared().mutex);
  shared().event_sets.push_back(set);
  return set;
}

void free_event_set(const Api& api, const EventSet& set) {
  if (!set || *set == nullptr) return;
  api.raw(api.nvmlEventSetFree, std::exchange(*set, nullptr));
  const std::lock_guard lock(shared().mutex);
  std::erase(shared().event_sets, set);
}

Patience::Patience(Seconds limit) : before_(std::exchange(patience, limit)) {}

Patience::~Patience() { patience = before_; }

Seconds cpu_time_elsewhere() { return spent_elsewhere; }

Result<> let_go(Seconds limit) {
  Shared& state = shared();
  std::unique_lock lock(state.mutex);
  state.away = true;
  if (!state.changed.wait_for(lock, limit, [&] { return state.calls == 0; }))
    return fail("a call of NVML has not returned in {}", format_duration(limit));
  lock.unlock();
  const Patience brief(limit);
  return within_patience([&state] {
    const std::lock_guard life(state.life);
    shut_down(state);
  });
}

Result<> take_up() {
  Shared& state = shared();
  const auto outcome = std::make_shared<Result<>>();
  const Result<> in_time = within_patience([&state, outcome] {
    const std::lock_guard life(state.life);
    if (state.users > 0) *outcome = initialise(state);
  });
  const std::lock_guard lock(state.mutex);
  state.away = false;
  state.changed.notify_all();
  return in_time ? *outcome : in_time;
}

}  // namespace gpurota::nvml
