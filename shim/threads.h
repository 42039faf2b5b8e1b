// Which of the program's threads are inside the driver.
//
// A thread marks itself busy and then reads the gate; the watcher reads the gate and then the marks. Only the
// watcher pays for ordering the two, with a barrier on every CPU, so a launch needs no atomic instruction.
#pragma once

#include <atomic>
#include <cstdint>

namespace gpurota::shim {

/// The values of `Thread::busy`, other than 0.
inline constexpr uint8_t kInOtherCall = 1;
inline constexpr uint8_t kSubmitting = 2;

/// One thread's record, on a cache line of its own. It is never freed, but passes to a later thread.
struct alignas(64) Thread {
  std::atomic<uint8_t> busy;
  std::atomic<bool> taken;
  std::atomic<uint32_t> unknown_calls;
  Thread* next;

  void enter(uint8_t call) {
    busy.store(call, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  void leave() { busy.store(0, std::memory_order_release); }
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
/// With `least` as kSubmitting, only calls that give the GPU work count.
bool all_threads_idle(uint8_t least);

uint32_t count_unknown_calls();

/// Starts a thread of the shim's own, which takes no signal. Returns 0 or an errno.
int start_thread(void* (*run)(void*), void* argument);

/// Names the calling thread of the shim's, and has the kernel wake it promptly: a GPU may be idle until it
/// runs.
void become_helper(const char* name);

void forget_threads_after_fork();

}  // namespace gpurota::shim
