#include "shim/call.h"

#include "shim/contexts.h"
#include "shim/process.h"
#include "shim/settings.h"

namespace gpurota::shim {

Call::Call(Binding& binding, const void* caller, Word first, Word second)
    : first_(first), second_(second), kind_(binding.kind), target_(binding.target) {
  if (kind_ == Kind::kNone) {
    target_ = bind_export(binding, caller);
    kind_ = target_ == binding.target ? binding.kind.load() : Kind::kNone;
  }
  if (target_ == nullptr || control_page_path() == nullptr) kind_ = Kind::kNone;
  if (kind_ == Kind::kNone || kind_ == Kind::kGetProcAddress) return;

  thread_ = join_gate();
  if (thread_ != nullptr && thread_->busy.load(std::memory_order_relaxed)) {
    // A call within a call, from the driver or from another preloaded library: the outer one has passed.
    thread_ = nullptr;
    kind_ = Kind::kNone;
  }
  if (thread_ != nullptr) pass_gate();
  before();
}

void Call::pass_gate() {
  for (;;) {
    thread_->enter();
    const uint32_t gate = read_gate();
    // Any thread may have a part in an open capture, which has to end before the process can drain.
    if (control::is_open(gate) || !waits_at_gate(kind_) || capture_is_open()) return;
    thread_->leave();
    wait_at_gate(gate);
  }
}

void Call::before() {
  // Even with no gate, forked children should drop the driver's files.
  if (kind_ == Kind::kInit) initialisation_begins();
  if (thread_ == nullptr) return;
  switch (kind_) {
    case Kind::kUnknown:
      thread_->unknown_calls.fetch_add(1, std::memory_order_relaxed);
      break;
    case Kind::kBeginCapture:
      capture_begins(reinterpret_cast<cuda::CUstream>(first_));
      if (!control::is_open(read_gate())) control::wake_all(&page->header.gate);
      break;
    case Kind::kDestroyContext:
    case Kind::kDetachContext:
    case Kind::kReleasePrimaryContext:
      hold_synchronization();
      break;
    default:
      break;
  }
}

void Call::after(bool succeeded) {
  auto* const stream = reinterpret_cast<cuda::CUstream>(first_);
  auto* const context = reinterpret_cast<cuda::CUcontext>(first_);
  switch (kind_) {
    case Kind::kCreateContext:
      if (succeeded) context_created(*reinterpret_cast<cuda::CUcontext*>(first_));
      break;
    case Kind::kAllocateManaged:
      if (succeeded) report_managed_memory();
      break;
    case Kind::kBeginCapture:
      if (!succeeded) capture_ended(stream);
      break;
    case Kind::kEndCapture:
      succeeded ? capture_ended(stream) : capture_may_have_ended(stream);
      break;
    case Kind::kDestroyStream:
      if (succeeded) capture_ended(stream);
      break;
    case Kind::kDestroyContext:
      if (succeeded) context_destroyed(context);
      allow_synchronization();
      break;
    case Kind::kDetachContext:
      if (succeeded) context_detached(context);
      allow_synchronization();
      break;
    case Kind::kReleasePrimaryContext:
      if (succeeded) primary_context_released(static_cast<cuda::CUdevice>(first_));
      allow_synchronization();
      break;
    default:
      break;
  }
}

void Call::finish(int result) {
  const bool succeeded = result == cuda::CUDA_SUCCESS;
  if (kind_ == Kind::kGetProcAddress && succeeded && first_ != 0 && second_ != 0) {
    // The name only says whether to gate. Which variant runs is the driver's choice, and is kept.
    void*& function = *reinterpret_cast<void**>(second_);
    function = wrap(function, kind_of(reinterpret_cast<const char*>(first_)));
  }
  if (kind_ == Kind::kInit) initialisation_ended(succeeded);
  if (thread_ == nullptr) return;
  after(succeeded);
  thread_->leave();
}

}  // namespace gpurota::shim
