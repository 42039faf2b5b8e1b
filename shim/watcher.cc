#include "shim/watcher.h"

#include <semaphore.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "shim/call.h"
#include "shim/contexts.h"
#include "shim/page.h"
#include "shim/settings.h"
#include "shim/slot.h"
#include "shim/tally.h"
#include "shim/threads.h"

namespace gpurota::shim {
namespace {

std::atomic<bool> submitted{false};

/// Calls pass a closed gate while a capture is open, so the threads count only if none was open throughout.
bool no_call_in_flight(uint32_t gate) {
  const uint32_t begun = captures_begun();
  return !capture_is_open() && all_threads_idle(control::is_sliced(gate) ? kSubmitting : kInOtherCall) &&
         captures_begun() == begun;
}

bool finish_work(uint32_t gate) {
  // A process that took no part in a turn may be deep in cuInit, and must not hold up the next job.
  if (control::is_sliced(gate) && !submitted) return true;
  if (!synchronize_contexts()) return false;
  submitted = false;
  if (read_gate() != gate) submitted = true;
  return true;
}

/// False if the gate moved on first.
bool drain(uint32_t gate) {
  for (long pause = 20; read_gate() == gate; pause = std::min(pause + pause / 4, 2000L)) {
    if (no_call_in_flight(gate) && finish_work(gate)) return true;
    wait_at_gate(gate, pause);
  }
  return false;
}

void* watch(void* started) {
  become_helper("gpurota");
  uint32_t drained = control::kNotDrained;
  if (!report_drained(drained))
    warn("a pause will not wait for this process", "the control page has no free slot");
  sem_post(static_cast<sem_t*>(started));
  prepare_barrier();
  bool paused = false;
  for (;;) {
    const uint32_t gate = read_gate();
    if (gate != drained) {
      report_drained(control::kNotDrained);
      drained = !control::is_open(gate) && drain(gate) ? gate : control::kNotDrained;
    }
    report_drained(drained);
    if (!control::is_open(gate) && !control::is_sliced(gate)) {
      paused = true;
    } else if (memory_limit() != 0) {
      // A job that was paused may have been moved to other GPUs.
      if (std::exchange(paused, false)) unless_exiting(rename_gpus);
      unless_exiting(recount_pools);
    }
    wait_at_gate(gate, control::kCallLagMicroseconds);
    // The next launch goes the long way and is noted, so the short way need note none.
    if (is_interactive()) free_gate = UINT64_MAX;
  }
}

}  // namespace

void note_submission() {
  if (!submitted) submitted = true;
}

void start_watcher() {
  sem_t started;
  sem_init(&started, 0, 0);
  const int error = start_thread(watch, &started);
  if (error != 0)
    return warn("a pause will not wait for this process: cannot start a thread", strerror(error));
  while (sem_wait(&started) != 0) {
  }
}

}  // namespace gpurota::shim
