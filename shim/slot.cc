#include "shim/slot.h"

#include <algorithm>
#include <atomic>

#include "shim/page.h"
#include "shim/threads.h"

namespace gpurota::shim {
namespace {

using control::Slot;

struct State {
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  Slot own{};
  Slot* shared = nullptr;
  /// The list is private and has one entry, so that no pointer is ever kept in the page.
  robust_list_head list{};
  robust_list entry{};
};

constinit State state;

template <class T>
T load(T& word) {
  return std::atomic_ref(word).load();
}

/// True if that changed it.
template <class T>
bool store(T& word, T value) {
  return load(word) != value && std::atomic_ref(word).exchange(value) != value;
}

void ring(uint32_t& futex) {
  ++std::atomic_ref(futex);
  control::wake_all(&futex);
}

bool holds_slot() {
  return state.shared != nullptr && load(state.shared->owner) == state.own.owner &&
         load(state.shared->pid) == state.own.pid;
}

void release_at_death(Slot& slot) {
  state.entry.next = &state.list.list;
  state.list.list.next = &state.entry;
  state.list.futex_offset =
      reinterpret_cast<intptr_t>(&slot.owner) - reinterpret_cast<intptr_t>(&state.entry);
  syscall(SYS_set_robust_list, &state.list, sizeof state.list);
}

void take_slot() {
  state.own.owner = static_cast<uint32_t>(syscall(SYS_gettid));
  state.own.pid = getpid();
  for (Slot& slot : page->slots) {
    uint32_t seen = load(slot.owner);
    const bool available = !control::is_taken(seen) || (&slot == state.shared && seen == state.own.owner);
    if (!available || !std::atomic_ref(slot.owner).compare_exchange_strong(seen, state.own.owner)) continue;
    release_at_death(slot);
    store(slot.drained, control::kNotDrained);
    store(slot.asked, load(slot.answered));
    store(slot.pid, state.own.pid);
    state.shared = &slot;
    return;
  }
  state.shared = nullptr;
}

/// True if the agent should be woken for it.
bool publish() {
  if (!holds_slot()) return false;
  Slot& shared = *state.shared;
  const Slot& own = state.own;
  const auto needed = static_cast<uint32_t>(&shared - page->slots + 1);
  std::atomic_ref used(page->reports.slots_used);
  for (uint32_t seen = used; seen < needed && !used.compare_exchange_weak(seen, needed);) {
  }
  for (size_t device = 0; device < control::kMostGpus; ++device)
    store(shared.memory[device], own.memory[device]);
  store(shared.unknown_calls, own.unknown_calls);
  store(shared.managed_memory, own.managed_memory);
  store(shared.allocating, own.allocating);
  const uint32_t before = load(shared.demand);
  store(shared.demand, own.demand);
  const bool begins_to_wait = before < control::kOneWaiter && own.demand >= control::kOneWaiter;
  const bool falls_idle = before != 0 && own.demand == 0;
  const bool has_drained = store(shared.drained, own.drained) && !control::is_open(own.drained);
  return begins_to_wait || falls_idle || has_drained;
}

template <class Change>
void report(Change change) {
  bool news = false;
  {
    const Locked locked(state.mutex);
    change(state.own);
    news = publish();
  }
  if (news) ring(page->reports.count);
}

}  // namespace

bool report_drained(uint32_t gate) {
  bool held = false;
  report([&](Slot& own) {
    if (!holds_slot()) take_slot();
    held = state.shared != nullptr;
    own.drained = gate;
    own.unknown_calls = count_unknown_calls();
  });
  return held;
}

void report_managed_memory() {
  report([](Slot& own) { own.managed_memory = 1; });
}

void report_waiting(int change) {
  report([&](Slot& own) { own.demand += change * control::kOneWaiter; });
}

void report_allocating(int change) {
  report([&](Slot& own) { own.allocating += change; });
}

void report_working(bool working) {
  report(
      [&](Slot& own) { own.demand = (own.demand & ~control::kWorking) | (working ? control::kWorking : 0); });
}

void report_holding(size_t device, control::Holding holding) {
  report([&](Slot& own) { own.memory[device] = holding; });
}

void report_busy(Nanoseconds time) {
  if (time > 0) std::atomic_ref(page->reports.busy_nanoseconds).fetch_add(time, std::memory_order_relaxed);
}

bool kernel_is_reported() { return load(page->reports.first_kernel) != 0; }

void report_kernel() {
  if (kernel_is_reported()) return;
  uint64_t none = 0;
  std::atomic_ref(page->reports.first_kernel).compare_exchange_strong(none, read_clock(CLOCK_REALTIME));
}

uint64_t job_holding(uint32_t gpu_key) {
  const Locked locked(state.mutex);
  uint64_t bytes = 0;
  const auto add = [&](Slot& slot) {
    for (control::Holding& word : slot.memory) {
      if (const control::Holding held = load(word); control::gpu_of(held) == gpu_key)
        bytes += control::bytes_of(held);
    }
  };
  add(state.own);
  const Slot* own = holds_slot() ? state.shared : nullptr;
  const size_t used = std::min<size_t>(load(page->reports.slots_used), control::kSlotCount);
  for (Slot* slot = page->slots; slot < page->slots + used; ++slot) {
    if (slot != own && control::is_taken(load(slot->owner))) add(*slot);
  }
  return bytes;
}

uint64_t ask_agent(uint32_t gpu_key, Nanoseconds timeout) {
  Slot* slot = nullptr;
  {
    const Locked locked(state.mutex);
    if (holds_slot()) slot = state.shared;
  }
  if (slot == nullptr) return 0;
  const uint32_t last = load(slot->answered);
  if (load(slot->asked) != last) return 0;
  store(slot->asked_gpu, gpu_key);
  store(slot->asked, last + 1);
  ring(page->reports.questions);
  const Nanoseconds deadline = read_clock() + timeout;
  while (load(slot->answered) == last) {
    const Nanoseconds left = deadline - read_clock();
    if (left <= 0) return 0;
    control::wait_for_change(&slot->answered, last, left / kMicrosecond + 1);
  }
  return load(slot->measured_bytes);
}

void forget_slot_after_fork() { state = State{}; }

}  // namespace gpurota::shim
