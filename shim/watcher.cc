#include "shim/watcher.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "shim/contexts.h"
#include "shim/settings.h"
#include "shim/threads.h"

namespace gpurota::shim {

control::Page* page = nullptr;

namespace {

using control::Slot;

/// A pid, so that it does not hold for a forked child.
std::atomic<pid_t> user_of_managed_memory = 0;

/// The calling thread's hold on a slot. The kernel ends it when the thread ends, however that happens.
class SlotHolder {
 public:
  SlotHolder() : thread_id_(syscall(SYS_gettid)), pid_(getpid()) {}

  /// Takes a slot if it has none or its own was overwritten.
  void report(uint32_t drained) {
    if (!holds_slot()) take_slot();
    if (slot_ == nullptr) return;
    std::atomic_ref(slot_->unknown_calls) = count_unknown_calls();
    std::atomic_ref(slot_->managed_memory) = user_of_managed_memory == pid_ ? 1 : 0;
    if (std::atomic_ref(slot_->drained).exchange(drained) == drained || control::is_open(drained)) return;
    ++std::atomic_ref(page->reports.count);
    control::wake_all(&page->reports.count);
  }

  [[nodiscard]] bool holds_slot() const {
    return slot_ != nullptr && std::atomic_ref(slot_->owner) == thread_id_ &&
           std::atomic_ref(slot_->pid) == pid_;
  }

 private:
  void take_slot() {
    for (Slot& slot : page->slots) {
      std::atomic_ref owner(slot.owner);
      uint32_t seen = owner;
      const bool available = !control::is_taken(seen) || (&slot == slot_ && seen == thread_id_);
      if (!available || !owner.compare_exchange_strong(seen, thread_id_)) continue;
      release_at_death(slot);
      std::atomic_ref(slot.drained) = control::kNotDrained;
      std::atomic_ref(slot.pid) = pid_;
      slot_ = &slot;
      return;
    }
    slot_ = nullptr;
  }

  /// The list is private and has one entry, so that no pointer is ever kept in the page.
  void release_at_death(Slot& slot) {
    entry_.next = &list_.list;
    list_.list.next = &entry_;
    list_.futex_offset = reinterpret_cast<intptr_t>(&slot.owner) - reinterpret_cast<intptr_t>(&entry_);
    syscall(SYS_set_robust_list, &list_, sizeof list_);
  }

  const uint32_t thread_id_;
  const pid_t pid_;
  Slot* slot_ = nullptr;
  robust_list_head list_{};
  robust_list entry_{};
};

/// Calls pass a closed gate while a capture is open, so the threads count only if none was open throughout.
bool no_call_in_flight() {
  const uint32_t begun = captures_begun();
  return !capture_is_open() && all_threads_idle() && captures_begun() == begun;
}

/// False if the gate moved on first.
bool drain(uint32_t gate) {
  for (long pause = 20; read_gate() == gate; pause = std::min(pause * 2, 2000L)) {
    if (no_call_in_flight() && synchronize_contexts()) return true;
    wait_at_gate(gate, pause);
  }
  return false;
}

void* watch(void* started) {
  prctl(PR_SET_NAME, "gpurota");
  SlotHolder slot;
  uint32_t drained = control::kNotDrained;
  slot.report(drained);
  if (!slot.holds_slot()) warn("a pause will not wait for this process", "the control page has no free slot");
  sem_post(static_cast<sem_t*>(started));
  prepare_barrier();
  for (;;) {
    const uint32_t gate = read_gate();
    if (gate != drained) {
      slot.report(control::kNotDrained);
      drained = !control::is_open(gate) && drain(gate) ? gate : control::kNotDrained;
    }
    slot.report(drained);
    wait_at_gate(gate);
  }
}

const char* try_to_map(int file) {
  if (lseek(file, 0, SEEK_END) < static_cast<off_t>(sizeof(control::Page))) return "the file is too short";
  void* mapping = mmap(nullptr, sizeof(control::Page), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (mapping == MAP_FAILED) return strerror(errno);
  const control::Header header = static_cast<control::Page*>(mapping)->header;
  if (header.magic == control::kMagic && header.version == control::kVersion) {
    page = static_cast<control::Page*>(mapping);
    return nullptr;
  }
  munmap(mapping, sizeof(control::Page));
  return header.magic == control::kMagic ? "it is for another version of gpurota"
                                         : "it is not a control page";
}

}  // namespace

bool map_control_page(const char* path) {
  const int file = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK);
  const char* problem = file < 0 ? strerror(errno) : try_to_map(file);
  if (file >= 0) close(file);
  if (problem != nullptr)
    warn("this process cannot be paused, because GPUROTA_CONTROL_PAGE is unusable", problem);
  return problem == nullptr;
}

void wait_at_gate(uint32_t seen, long microseconds) {
  const uint32_t* gate = &page->header.gate;
  if (control::wait_for_change(gate, seen, microseconds) == 0 || errno == EAGAIN) return;
  // To touch a truncated page raises SIGBUS, so wait until the agent has repaired it.
  while (control::wait_for_change(gate, seen + 1, 0) != 0 && errno == EFAULT) usleep(10000);
}

void report_managed_memory() {
  if (user_of_managed_memory.exchange(getpid()) != getpid()) control::wake_all(&page->header.gate);
}

void start_watcher() {
  sem_t started;
  sem_init(&started, 0, 0);
  // The new thread inherits this mask, and so never takes a signal that was meant for the program.
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  const int error = pthread_create(&thread, nullptr, watch, &started);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error != 0)
    return warn("a pause will not wait for this process: cannot start a thread", strerror(error));
  while (sem_wait(&started) != 0) {
  }
}

}  // namespace gpurota::shim
