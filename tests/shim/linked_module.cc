// A module that is linked to the driver, as pycuda's is.
#include <dlfcn.h>

#include <string_view>

#include "tests/shim/test_driver.h"

extern "C" {

#define GPUROTA_SYMBOL(symbol) gpurota::test::AnyFunction symbol;
GPUROTA_EVERY_SYMBOL
#undef GPUROTA_SYMBOL

/// The address that the loader gave this module for `name`.
void* linked_symbol(const char* name) {
#define GPUROTA_SYMBOL(symbol) \
  if (std::string_view(name) == #symbol) return reinterpret_cast<void*>(symbol);
  GPUROTA_EVERY_SYMBOL
  return nullptr;
}

void* look_up_from_here(void* handle, const char* name) {
  // Volatile, so that this is no tail call and dlsym's caller is this module.
  void* volatile symbol = dlsym(handle, name);
  return symbol;
}
}
