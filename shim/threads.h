// Which of the program's threads are inside the driver.
//
// A thread marks itself busy and then reads the gate; the watcher reads the gate and then the marks. Only the
// watcher pays for ordering the two, with a barrier on every CPU, so a launch needs no atomic instruction.
#pragma once

#include <atomic>
#include <cstdint>

namespace gpurota::shim {

/// One thread's record, on a cache line of its own. It is never freed, but passes to a later thread.
struct alignas(64) Thread {
  std::atomic<bool> busy;
  std::atomic<bool> taken;
  std::atomic<uint32_t> unknown_calls;
  Thread* next;

  void enter() {
    busy.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  void leave() { busy.store(false, std::memory_order_release); }
};

/// Null until `register_thread`.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local Thread* current_thread;

/// Once for the process, before `register_thread`. `on_exit` runs in each registered thread as it ends.
bool prepare_threads(void (*on_exit)());
/// Sets `current_thread`, unless memory has run out.
void register_thread();

/// Does now the slow part of the first `all_threads_idle`.
void prepare_barrier();
/// If true, every call that passed the gate before the caller last read it has returned.
bool all_threads_idle();

uint32_t count_unknown_calls();

void forget_threads_after_fork();

}  // namespace gpurota::shim
