#include "shim/binding.h"

#include <dlfcn.h>

#include "base/nvidia/cuda_abi.h"
#include "shim/adoption.h"
#include "shim/architecture.h"
#include "shim/loader.h"
#include "shim/page.h"
#include "shim/settings.h"

namespace gpurota::shim {

Binding gpurota_bindings[GPUROTA_THUNK_COUNT];
Binding gpurota_other_bindings[GPUROTA_THUNK_COUNT];

namespace {

int not_found() { return cuda::CUDA_ERROR_NOT_FOUND; }

}  // namespace

// There is no lock here, so a fork can come at any moment.
void* wrap(void* function, Kind kind, Shape shape) {
  if (function == nullptr || kind == Kind::kNone || is_shim_function(function)) return function;
  for (size_t index = 0; index < GPUROTA_THUNK_COUNT; ++index) {
    Binding& binding = gpurota_bindings[index];
    void* target = binding.target;
    if (target == nullptr && binding.target.compare_exchange_strong(target, function)) {
      binding.shape = shape;
      binding.kind = kind;
      return thunk(index);
    }
    if (target == function && binding.kind == kind) return thunk(index);
  }
  warn("a CUDA function is not gated", "the driver has handed out too many different ones");
  return function;
}

void* wrap_other(void* function) {
  if (function == nullptr || is_shim_function(function)) return function;
  for (size_t index = 0; index < GPUROTA_THUNK_COUNT; ++index) {
    void* target = nullptr;
    if (gpurota_other_bindings[index].target.compare_exchange_strong(target, function) || target == function)
      return other_thunk(index);
  }
  warn("a CUDA function will not wake this job", "the driver has handed out too many different ones");
  return function;
}

void* gpurota_pass_other(Binding* binding, const void* caller) {
  void* target = binding->target;
  if (target == nullptr) target = bind_export(*binding, caller);
  // Before its first gated call a process has not initialised the driver, which then needs no GPU to answer.
  if (__atomic_load_n(&page, __ATOMIC_ACQUIRE) != nullptr) note_call();
  return target != nullptr ? target : reinterpret_cast<void*>(not_found);
}

void* bind_export(Binding& binding, const void* caller) {
  void* target = real_dlsym()(RTLD_NEXT, binding.symbol);
  // A module that was opened with RTLD_LOCAL brings a driver that RTLD_NEXT does not see.
  void* in_driver = driver_symbol(binding.symbol);
  if (target == nullptr) target = in_driver;
  if (target != nullptr) {
    binding.target = target;
    binding.shape = shape_of_symbol(binding.symbol);
    binding.kind = kind_of(binding.symbol);
  } else {
    target = symbol_beside(caller, binding.symbol);
  }
  dlerror();  // The failures above are not the program's.
  return target;
}

DlsymAnswer gpurota_answer_dlsym(void* handle, const char* name, const void* caller) {
  const Kind kind = name != nullptr ? kind_of(name) : Kind::kNone;
  const bool other = name != nullptr && kind == Kind::kNone && may_need_gpu(name) && is_interactive();
  if (other || (kind != Kind::kNone && may_be_gated())) {
    void* function = driver_symbol(name);
    if (function != nullptr && symbol_seen_by(caller, handle, name) == function) {
      dlerror();
      return {other ? wrap_other(function) : wrap(function, kind, shape_of_symbol(name)), nullptr};
    }
  }
  return {nullptr, reinterpret_cast<void*>(real_dlsym())};
}

}  // namespace gpurota::shim
