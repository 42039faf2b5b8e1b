// Questions for the dynamic loader. None of them sees the shim's own exports (see x86_64.cc).
#pragma once

namespace gpurota::shim {

using Dlsym = void* (*)(void* handle, const char* name);

/// The C library's dlsym.
Dlsym real_dlsym();

/// The driver's own function, or null if it has none or is not loaded. The driver then stays loaded.
void* driver_symbol(const char* name);

/// Looks in the object that holds the address `caller`, and in its dependencies.
void* symbol_beside(const void* caller, const char* name);

/// What `dlsym(handle, name)` finds when it is called from `caller`. For RTLD_DEFAULT and RTLD_NEXT this is
/// worked out from the order of loading, because the loader answers only for the address that calls it.
void* symbol_seen_by(const void* caller, void* handle, const char* name);

}  // namespace gpurota::shim
