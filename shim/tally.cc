#include "shim/tally.h"

#include <algorithm>

#include "shim/contexts.h"
#include "shim/page.h"
#include "shim/slot.h"
#include "shim/support.h"

namespace gpurota::shim {
namespace {

using namespace cuda;
using namespace driver;

/// Kernels take memory too, for their code and their stacks.
constexpr Nanoseconds kMeasureEvery = kSecond;
constexpr Nanoseconds kAnswerTime = 250 * kMillisecond;
constexpr Nanoseconds kAnswerTimeForContext = 2 * kSecond;

struct Device {
  bool named = false;
  uint32_t key = 0;
  int64_t counted = 0;
  /// Negative where the driver packs allocations more tightly than they are counted.
  int64_t unseen = 0;
  int contexts = 0;
  int changes_under_way = 0;
  uint32_t changes = 0;
  bool in_doubt = false;
  Nanoseconds asked_at = 0;
};

struct Pool {
  CUmemoryPool handle;
  CUdevice device;
  int64_t reserved;
};

struct State {
  /// Held while the agent is asked. Taken before `mutex`.
  pthread_mutex_t asking = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  Device devices[control::kMostGpus];
  List<Pool> pools;
};

constinit State state;

void publish(CUdevice ordinal) {
  const Device& device = state.devices[ordinal];
  report_holding(ordinal, control::holding(device.key, std::max<int64_t>(device.counted + device.unseen, 0)));
}

bool name_gpu(CUdevice ordinal) {
  CUuuid uuid{};
  if (!succeeds(cuDeviceGetUuid, &uuid, ordinal)) return false;
  state.devices[ordinal].key = control::gpu_key(uuid.bytes);
  state.devices[ordinal].named = true;
  publish(ordinal);
  return true;
}

void count(CUdevice ordinal, int64_t change) {
  if (change == 0) return;
  state.devices[ordinal].counted += change;
  ++state.devices[ordinal].changes;
  publish(ordinal);
}

void count_pools() {
  for (Pool& pool : state.pools) {
    const auto reserved =
        static_cast<int64_t>(pool_attribute(pool.handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT));
    count(pool.device, reserved - pool.reserved);
    pool.reserved = reserved;
  }
}

bool fits(CUdevice ordinal, uint64_t more) {
  return job_holding(state.devices[ordinal].key) + more <= memory_limit();
}

/// False if there was no answer, or what the process holds changed meanwhile.
bool measure(CUdevice ordinal, Nanoseconds timeout) {
  const Locked asking(state.asking);
  Device& device = state.devices[ordinal];
  Device before;
  {
    const Locked locked(state.mutex);
    count_pools();
    if (device.changes_under_way > 0) return false;
    device.asked_at = read_clock();
    device.in_doubt = false;
    before = device;
  }
  const uint64_t measured = ask_agent(before.key, timeout);
  const Locked locked(state.mutex);
  count_pools();
  if (measured == 0) return false;
  if (device.changes != before.changes) {
    device.in_doubt = true;
    return false;
  }
  device.unseen = static_cast<int64_t>(measured) - device.counted;
  publish(ordinal);
  return true;
}

void measure_if_due(CUdevice ordinal) {
  bool due = false;
  {
    const Locked locked(state.mutex);
    due = state.devices[ordinal].in_doubt || read_clock() - state.devices[ordinal].asked_at > kMeasureEvery;
  }
  if (due) measure(ordinal, kAnswerTime);
}

bool try_to_reserve(CUdevice ordinal, uint64_t bytes, uint64_t headroom) {
  const Locked locked(state.mutex);
  count_pools();
  if (bytes > memory_limit() || (bytes > 0 && !fits(ordinal, bytes + headroom))) return false;
  count(ordinal, static_cast<int64_t>(bytes));
  if (bytes > 0 && !fits(ordinal, headroom)) {
    count(ordinal, -static_cast<int64_t>(bytes));
    return false;
  }
  ++state.devices[ordinal].changes_under_way;
  ++state.devices[ordinal].changes;
  return true;
}

/// For when there is no agent to ask. A context grows with the number of multiprocessors, as memory tends to.
int64_t guess_context(CUdevice ordinal) {
  size_t total = 0;
  succeeds(cuDeviceTotalMem_v2, &total, ordinal);
  return static_cast<int64_t>(std::min(total / 48, size_t{640} << 20));
}

}  // namespace

bool is_counted(CUdevice device) {
  if (static_cast<size_t>(device) >= control::kMostGpus) return false;
  const Locked locked(state.mutex);
  return state.devices[device].named || name_gpu(device);
}

bool reserve(CUdevice device, uint64_t bytes, uint64_t headroom) {
  measure_if_due(device);
  if (try_to_reserve(device, bytes, headroom)) return true;
  if (bytes > memory_limit()) return false;
  // Before saying no: give up what pools have spare, as the driver would, and have the job's watchers recount
  // theirs. The pause differs between processes, in case two have just refused each other.
  trim_pools(device);
  control::wake_all(&page->header.gate);
  measure(device, kAnswerTime);
  sleep_for(kMillisecond + getpid() % 8 * 250 * kMicrosecond);
  return try_to_reserve(device, bytes, headroom);
}

void begin_change(CUdevice device) {
  const Locked locked(state.mutex);
  ++state.devices[device].changes_under_way;
  ++state.devices[device].changes;
}

void end_change(CUdevice device, uint64_t returned) {
  const Locked locked(state.mutex);
  count_pools();
  count(device, -static_cast<int64_t>(returned));
  --state.devices[device].changes_under_way;
}

uint64_t room_on(CUdevice device) {
  measure_if_due(device);
  const Locked locked(state.mutex);
  count_pools();
  return memory_limit() - std::min(memory_limit(), job_holding(state.devices[device].key));
}

bool is_over_limit(CUdevice device) {
  const Locked locked(state.mutex);
  return !fits(device, 0);
}

void doubt_counts() {
  const Locked locked(state.mutex);
  for (Device& device : state.devices) device.in_doubt = true;
}

void count_new_context(CUdevice device) {
  const bool measured = measure(device, kAnswerTimeForContext);
  const Locked locked(state.mutex);
  ++state.devices[device].contexts;
  if (!measured) state.devices[device].unseen += guess_context(device);
  publish(device);
}

void count_ended_context(CUdevice ordinal) {
  const Locked locked(state.mutex);
  Device& device = state.devices[ordinal];
  device.unseen -= device.unseen / std::max(device.contexts, 1);
  device.contexts = std::max(device.contexts - 1, 0);
  device.in_doubt = true;
  ++device.changes;
  publish(ordinal);
}

void add_pool(CUmemoryPool pool, CUdevice device) {
  const Locked locked(state.mutex);
  const auto is_it = [&](const Pool& other) { return other.handle == pool; };
  if (std::none_of(state.pools.begin(), state.pools.end(), is_it)) state.pools.add({pool, device, 0});
}

void remove_pool(CUmemoryPool pool) {
  const Locked locked(state.mutex);
  state.pools.remove_if([&](const Pool& other) {
    if (other.handle != pool) return false;
    // What is still allocated from it outlives it, and from here on only a measurement can follow that.
    Device& device = state.devices[other.device];
    device.unseen += static_cast<int64_t>(pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT));
    device.in_doubt = true;
    count(other.device, -other.reserved);
    return true;
  });
}

CUdevice device_of_pool(CUmemoryPool pool) {
  const Locked locked(state.mutex);
  for (const Pool& other : state.pools) {
    if (other.handle == pool) return other.device;
  }
  return -1;
}

uint64_t pool_attribute(CUmemoryPool pool, CUmemPool_attribute attribute) {
  uint64_t value = 0;
  return succeeds(cuMemPoolGetAttribute, pool, attribute, &value) ? value : 0;
}

void recount_pools() {
  const Locked locked(state.mutex);
  count_pools();
}

void trim_pools(CUdevice device) {
  const Locked locked(state.mutex);
  for (const Pool& pool : state.pools) {
    if (pool.device == device && !capture_is_open()) succeeds(cuMemPoolTrimTo, pool.handle, size_t{0});
  }
  count_pools();
}

void rename_gpus() {
  const Locked locked(state.mutex);
  for (CUdevice device = 0; device < static_cast<CUdevice>(control::kMostGpus); ++device) {
    if (state.devices[device].named) name_gpu(device);
  }
}

void forget_tally_after_fork() { state = State{}; }

}  // namespace gpurota::shim
