#include "shim/loader.h"

#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <climits>
#include <cstdio>

#include "shim/architecture.h"

namespace gpurota::shim {
namespace {

constexpr int kNowhere = -1;

/// Calls `visit(position, object)` for the loaded objects in order, and returns the first position that it
/// accepts.
template <class Visit>
int find_object(Visit visit) {
  struct Search {
    Visit& visit;
    int position;
  } search{visit, kNowhere};
  const auto step = [](dl_phdr_info* object, size_t, void* data) -> int {
    auto& state = *static_cast<Search*>(data);
    return state.visit(++state.position, *object);
  };
  return dl_iterate_phdr(step, &search) != 0 ? search.position : kNowhere;
}

int position_of(const void* address) {
  return find_object([&](int, const dl_phdr_info& object) {
    for (int index = 0; index < object.dlpi_phnum; ++index) {
      const auto& segment = object.dlpi_phdr[index];
      const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - object.dlpi_addr - segment.p_vaddr;
      if (segment.p_type == PT_LOAD && offset < segment.p_memsz) return true;
    }
    return false;
  });
}

/// False when there is no object at `position`.
bool look_in(int position, const char* name, void*& symbol) {
  char path[PATH_MAX];
  symbol = nullptr;
  const auto copy_path = [&](int here, const dl_phdr_info& object) {
    return here == position && snprintf(path, sizeof path, "%s", object.dlpi_name) >= 0;
  };
  if (find_object(copy_path) == kNowhere) return false;
  if (void* handle = dlopen(path[0] != '\0' ? path : nullptr, RTLD_LAZY | RTLD_NOLOAD)) {
    symbol = real_dlsym()(handle, name);
    dlclose(handle);
  }
  return true;
}

void* next_definition(const void* caller, const char* name) {
  void* symbol = nullptr;
  const int start = position_of(caller);
  for (int position = start + 1; look_in(position, name, symbol); ++position) {
    if (symbol != nullptr && position_of(symbol) == position) return symbol;
  }
  // A library from dlopen has its dependencies after it, even those that were loaded earlier.
  symbol = symbol_beside(caller, name);
  return position_of(symbol) != start ? symbol : nullptr;
}

}  // namespace

Dlsym real_dlsym() {
  static std::atomic<Dlsym> known{nullptr};
  Dlsym function = known.load(std::memory_order_relaxed);
  if (function == nullptr) {
    function = reinterpret_cast<Dlsym>(dlvsym(RTLD_NEXT, "dlsym", kDlsymVersion));
    known.store(function, std::memory_order_relaxed);
  }
  return function;
}

void* driver_symbol(const char* name) {
  static std::atomic<void*> driver{nullptr};
  if (driver == nullptr) {
    // This matches the name that the library gives itself, whatever path it was loaded by.
    void* handle = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (handle == nullptr) return nullptr;
    driver = handle;
  }
  return real_dlsym()(driver, name);
}

void* symbol_beside(const void* caller, const char* name) {
  void* symbol = nullptr;
  look_in(position_of(caller), name, symbol);
  return symbol;
}

void* symbol_seen_by(const void* caller, void* handle, const char* name) {
  if (handle != RTLD_DEFAULT && handle != RTLD_NEXT) return real_dlsym()(handle, name);
  void* first = real_dlsym()(RTLD_DEFAULT, name);
  if (first == nullptr) first = symbol_beside(caller, name);
  return handle == RTLD_NEXT && first != nullptr ? next_definition(caller, name) : first;
}

}  // namespace gpurota::shim
