// One call on its way to the driver.
#pragma once

#include <cstdint>

#include "shim/architecture.h"
#include "shim/binding.h"
#include "shim/page.h"
#include "shim/threads.h"

namespace gpurota::shim {

/// The value of the gate at which a submission has nothing to wait for, bound or report. At first it is none.
[[gnu::visibility("hidden")]] extern std::atomic<uint64_t> free_gate;

/// The path of every launch of a job that is alone. It writes only the thread's own record. If it returns
/// that, call the binding's target and then `leave`; if null, `forward`.
[[gnu::always_inline]] inline Thread* pass_freely(const Binding& binding) {
  Thread* thread = current_thread;
  if (thread == nullptr || binding.kind.load(std::memory_order_acquire) != Kind::kSubmit ||
      thread->busy.load(std::memory_order_relaxed) != 0) [[unlikely]] {
    return nullptr;
  }
  thread->enter(kSubmitting);
  if (read_gate() == free_gate.load(std::memory_order_relaxed)) [[likely]]
    return thread;
  thread->leave();
  return nullptr;
}

/// Makes any call, with all that goes before and after it.
int forward(Binding& binding, const void* caller, const Arguments& arguments);

}  // namespace gpurota::shim
