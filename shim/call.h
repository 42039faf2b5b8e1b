// One call on its way to the driver.
#pragma once

#include <cstdint>

#include "base/nvidia/cuda_abi.h"
#include "shim/binding.h"
#include "shim/threads.h"
#include "shim/watcher.h"

namespace gpurota::shim {

/// An argument of any integer or pointer type.
using Word = uintptr_t;

/// All that goes before and after a call, other than a submission through an open gate.
class Call {
 public:
  /// Returns when the call may go on.
  Call(Binding& binding, const void* caller, Word first, Word second);

  /// Null if nothing in the process defines the function.
  [[nodiscard]] void* target() const { return target_; }
  void finish(int result);

 private:
  void pass_gate();
  void before();
  void after(bool succeeded);

  Word first_;
  Word second_;
  Kind kind_;
  void* target_;
  Thread* thread_ = nullptr;
};

template <class... Arguments>
[[gnu::always_inline]] inline int call_with(void* target, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(target)(arguments...);
}

/// `invoke(target)` makes the call, of which `first` and `second` are the leading arguments.
template <class Invoke>
[[gnu::always_inline]] inline int forward(Binding& binding, const void* caller, Word first, Word second,
                                          Invoke invoke) {
  // The path of every launch. It writes only the thread's own record.
  Thread* thread = current_thread;
  if (thread != nullptr && binding.kind.load(std::memory_order_acquire) == Kind::kSubmit &&
      !thread->busy.load(std::memory_order_relaxed)) [[likely]] {
    thread->enter();
    if (control::is_open(read_gate())) [[likely]] {
      const int result = invoke(binding.target.load(std::memory_order_relaxed));
      thread->leave();
      return result;
    }
    thread->leave();
  }
  Call call(binding, caller, first, second);
  if (call.target() == nullptr) return cuda::CUDA_ERROR_NOT_FOUND;
  const int result = invoke(call.target());
  call.finish(result);
  return result;
}

}  // namespace gpurota::shim
