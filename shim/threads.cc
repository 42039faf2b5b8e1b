#include "shim/threads.h"

#include <linux/membarrier.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <new>

namespace gpurota::shim {

[[gnu::tls_model("initial-exec")]] constinit thread_local Thread* current_thread = nullptr;

namespace {

std::atomic<Thread*> first_thread{nullptr};
pthread_key_t exit_key;
void (*exit_hook)();

void release_thread(void*) {
  if (current_thread == nullptr) return;
  exit_hook();
  current_thread->leave();
  current_thread->taken = false;
  current_thread = nullptr;
}

Thread* take_record() {
  for (Thread* thread = first_thread; thread != nullptr; thread = thread->next) {
    if (!thread->taken && !thread->taken.exchange(true)) return thread;
  }
  void* memory = aligned_alloc(alignof(Thread), sizeof(Thread));
  if (memory == nullptr) return nullptr;
  auto* thread = new (memory) Thread{.taken = true, .next = first_thread};
  while (!first_thread.compare_exchange_weak(thread->next, thread)) {
  }
  return thread;
}

bool membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; }

void barrier_on_every_cpu() {
  if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) return;
  // Nothing relies on a restore keeping the registration.
  prepare_barrier();
  if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) return;
  // A sandbox has denied the call. A store leaves its CPU in microseconds at the worst.
  usleep(2000);
}

}  // namespace

bool prepare_threads(void (*on_exit)()) {
  exit_hook = on_exit;
  return pthread_key_create(&exit_key, release_thread) == 0;
}

void register_thread() {
  current_thread = take_record();
  pthread_setspecific(exit_key, current_thread);
}

void prepare_barrier() { membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED); }

bool all_threads_idle(uint8_t least) {
  const auto none_busy = [least] {
    for (const Thread* thread = first_thread; thread != nullptr; thread = thread->next) {
      if (thread->busy >= least) return false;
    }
    return true;
  };
  // The first look saves interrupting the CPUs again and again during a long call.
  if (!none_busy()) return false;
  barrier_on_every_cpu();
  return none_busy();
}

uint32_t count_unknown_calls() {
  uint32_t count = 0;
  for (const Thread* thread = first_thread; thread != nullptr; thread = thread->next) {
    count += thread->unknown_calls;
  }
  return count;
}

int start_thread(void* (*run)(void*), void* argument) {
  // The new thread inherits this mask.
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  const int error = pthread_create(&thread, nullptr, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return error;
}

void become_helper(const char* name) {
  prctl(PR_SET_NAME, name);
  prctl(PR_SET_TIMERSLACK, 1);
  // The first version of the kernel's sched_attr. From Linux 6.12, a thread that asks for short runs gets in
  // ahead of those that did not, with no more of the CPU and no privilege.
  struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t runtime, deadline, period;
  } schedule{};
  if (syscall(SYS_sched_getattr, 0, &schedule, sizeof schedule, 0) != 0 || schedule.policy != SCHED_OTHER)
    return;
  schedule.runtime = 100'000;
  syscall(SYS_sched_setattr, 0, &schedule, 0);
}

void forget_threads_after_fork() {
  first_thread = nullptr;
  current_thread = nullptr;
}

}  // namespace gpurota::shim
