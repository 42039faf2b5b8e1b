// All that a new architecture has to supply. x86_64.cc is the model.
#pragma once

#include <cstddef>

namespace gpurota::shim {

/// A symbol version under which every glibc has dlsym.
extern const char* const kDlsymVersion;

/// A function that forwards any call through `gpurota_bindings[index]`.
void* thunk(size_t index);

/// True for a thunk, and for an export that stands in for one of the driver's symbols.
bool is_shim_function(const void* function);

}  // namespace gpurota::shim
