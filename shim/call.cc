#include "shim/call.h"

#include "shim/adoption.h"
#include "shim/contexts.h"
#include "shim/memory.h"
#include "shim/pacing.h"
#include "shim/process.h"
#include "shim/settings.h"
#include "shim/slot.h"
#include "shim/watcher.h"

namespace gpurota::shim {

std::atomic<uint64_t> free_gate{UINT64_MAX};

namespace {

using namespace cuda;

uint64_t mix(uint64_t hash, uint64_t word) { return ((hash ^ word) * 0xd6e8feb86659fd93) | 1; }

/// A call by a thread that obeys the gate.
class Call {
 public:
  Call(Thread& thread, const Binding& binding, const Arguments& arguments)
      : thread_(thread),
        arguments_(arguments),
        kind_(binding.kind),
        shape_(binding.shape),
        target_(binding.target) {}

  int make() {
    pass_gate();
    before();
    // A context is counted in every version, since only what the call leaves behind is looked at.
    const bool limited =
        memory_limit() != 0 && (shape_.current || kind_ == Kind::kCreateContext || may_end_context(kind_));
    const int result =
        limited ? call_within_limit(kind_, target_, arguments_, stream()) : invoke(target_, arguments_);
    after(result == CUDA_SUCCESS);
    thread_.leave();
    return result;
  }

 private:
  [[nodiscard]] const CUlaunchConfig* config() const {
    return shape_.stream == kStreamInConfig ? arguments_.get<const CUlaunchConfig*>(0) : nullptr;
  }

  /// With the null stream spelt out; null if it is not known.
  [[nodiscard]] CUstream stream() const {
    if (shape_.stream == kNoStream || (shape_.stream == kStreamInConfig && config() == nullptr))
      return nullptr;
    CUstream given = config() != nullptr ? config()->hStream : nullptr;
    if (shape_.stream >= 0) given = arguments_.get<CUstream>(shape_.stream);
    return given != nullptr
               ? given
               : reinterpret_cast<CUstream>(shape_.per_thread ? kStreamPerThread : kStreamLegacy);
  }

  [[nodiscard]] Likeness likeness() const {
    const auto word = [&](size_t position) { return arguments_.get<uint64_t>(position); };
    const auto half = [&](size_t position) { return arguments_.get<uint32_t>(position); };
    uint64_t family = mix(0, reinterpret_cast<uintptr_t>(target_));
    if (shape_.work == Work::kKernel || shape_.work == Work::kGraph)
      family = mix(family, word(config() != nullptr ? 1 : 0));
    uint64_t size = 0;
    if (config() != nullptr) {
      size = uint64_t{config()->gridDimX} * config()->gridDimY * config()->gridDimZ;
    } else if (shape_.work == Work::kKernel && shape_.stream > 3) {
      size = uint64_t{half(1)} * half(2) * half(3);
    } else if (shape_.work == Work::kMemory && shape_.stream == 3) {
      size = word(2);
    }
    return {family, size != 0 ? mix(family, size << 1) : family, shape_.work};
  }

  [[nodiscard]] bool may_pass(uint32_t gate) const {
    if (allocates(kind_) && (gate & control::kAllocationsHeld) != 0) return false;
    if (control::is_open(gate) || !waits_at_gate(kind_)) return true;
    // Any thread may have a part in an open capture, which has to end before the process can drain.
    return (control::is_sliced(gate) && !needs_turn(kind_)) || capture_is_open();
  }

  /// 0 if the call may go on, or else how long to wait while the gate stays as it is.
  Nanoseconds try_gate() {
    if (!may_pass(gate_)) return kSecond;
    if (!needs_turn(kind_) || !control::is_sliced(gate_)) return 0;
    submission_ = {stream(), likeness()};
    const Nanoseconds nap = admit(submission_);
    paced_ = nap == 0;
    return nap;
  }

  void pass_gate() {
    bool waiting = false;
    for (;;) {
      note_call();
      thread_.enter(needs_turn(kind_) ? kSubmitting : kInOtherCall);
      if (allocates(kind_)) report_allocating(1);
      gate_ = read_gate();
      const Nanoseconds nap = try_gate();
      if (nap == 0) break;
      if (allocates(kind_)) report_allocating(-1);
      thread_.leave();
      if (needs_turn(kind_) && !control::is_open(gate_) && !waiting) {
        waiting = true;
        report_waiting(1);
      }
      wait_at_gate(gate_, nap / kMicrosecond);
    }
    if (waiting) report_waiting(-1);
  }

  void before() {
    if (needs_turn(kind_)) {
      note_submission();
      if ((shape_.work == Work::kKernel || shape_.work == Work::kGraph) && !capture_is_open())
        report_kernel();
      if (control::is_open(gate_) && !control::is_sliced(gate_) && kernel_is_reported()) free_gate = gate_;
    }
    if (kind_ == Kind::kInit) initialisation_begins();
    if (kind_ == Kind::kUnknown) thread_.unknown_calls.fetch_add(1, std::memory_order_relaxed);
    if (kind_ == Kind::kBeginCapture) {
      capture_begins(arguments_.get<CUstream>(0));
      if (!control::is_open(read_gate())) control::wake_all(&page->header.gate);
    }
    if (may_end_context(kind_)) {
      hold_synchronization();
      suspend_pacing();
    }
  }

  void note_success() const {
    switch (kind_) {
      case Kind::kCreateContext:
        return context_created(*arguments_.get<CUcontext*>(0));
      case Kind::kAllocateManaged:
        return report_managed_memory();
      case Kind::kEndCapture:
      case Kind::kDestroyStream:
        return capture_ended(arguments_.get<CUstream>(0));
      case Kind::kDestroyContext:
        return context_destroyed(arguments_.get<CUcontext>(0));
      case Kind::kDetachContext:
        return context_detached(arguments_.get<CUcontext>(0));
      case Kind::kReleasePrimaryContext:
        return primary_context_released(arguments_.get<CUdevice>(0));
      default:
        return;
    }
  }

  void after(bool succeeded) {
    if (succeeded) note_success();
    if (!succeeded && kind_ == Kind::kBeginCapture) capture_ended(arguments_.get<CUstream>(0));
    if (!succeeded && kind_ == Kind::kEndCapture) capture_may_have_ended(arguments_.get<CUstream>(0));
    if (kind_ == Kind::kInit) initialisation_ended(succeeded);
    if (may_end_context(kind_)) {
      resume_pacing();
      allow_synchronization();
    }
    if (paced_) end_submission(submission_, succeeded);
    if (allocates(kind_)) report_allocating(-1);
  }

  Thread& thread_;
  const Arguments& arguments_;
  const Kind kind_;
  const Shape shape_;
  void* const target_;
  uint32_t gate_ = 0;
  bool paced_ = false;
  Submission submission_;
};

/// The name only says whether to gate. Which variant runs is the driver's choice, and is kept.
int get_proc_address(void* target, const Arguments& arguments) {
  const int result = invoke(target, arguments);
  const auto* name = arguments.get<const char*>(0);
  auto* function = arguments.get<void**>(1);
  if (result != CUDA_SUCCESS || name == nullptr || function == nullptr) return result;
  const Kind kind = kind_of(name);
  if (kind == Kind::kNone) {
    if (is_interactive() && may_need_gpu(name)) *function = wrap_other(*function);
    return result;
  }
  auto version = arguments.get<int>(2);
  const auto flags = arguments.get<uint64_t>(3);
  if (version > kNewestKnownVersion && kind != Kind::kUnknown) {
    // A newer program mostly gets the same function as an older one would.
    void* known = nullptr;
    const Arguments older{{arguments.words[0], reinterpret_cast<Word>(&known), kNewestKnownVersion, flags},
                          {}};
    if (invoke(target, older) == CUDA_SUCCESS && known == *function) version = kNewestKnownVersion;
  }
  *function = wrap(*function, kind, shape_of_query(name, version, flags));
  return result;
}

}  // namespace

int forward(Binding& binding, const void* caller, const Arguments& arguments) {
  Kind kind = binding.kind;
  void* target = binding.target;
  if (kind == Kind::kNone) {
    target = bind_export(binding, caller);
    kind = target == binding.target ? binding.kind.load() : Kind::kNone;
  }
  if (target == nullptr) return CUDA_ERROR_NOT_FOUND;
  if (kind == Kind::kNone || !may_be_gated()) return invoke(target, arguments);
  if (kind == Kind::kGetProcAddress) return get_proc_address(target, arguments);
  if (kind == Kind::kInit && !seek_adoption()) return CUDA_ERROR_NO_DEVICE;
  if (control_page_path() == nullptr) return invoke(target, arguments);

  if (Thread* thread = join_gate()) {
    // A call within a call, from the driver or from another preloaded library: the outer one has passed.
    if (thread->busy.load(std::memory_order_relaxed) != 0) return invoke(target, arguments);
    return Call(*thread, binding, arguments).make();
  }
  // Even with no gate, forked children should drop the driver's files.
  if (kind == Kind::kInit) initialisation_begins();
  const int result = invoke(target, arguments);
  if (kind == Kind::kInit) initialisation_ended(result == CUDA_SUCCESS);
  return result;
}

}  // namespace gpurota::shim
