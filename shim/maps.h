// Reads /proc/self/maps with no allocation and little stack, as a newly forked child must.
#pragma once

#include <cstdint>
#include <string_view>

namespace gpurota::shim {

struct Mapping {
  uintptr_t start = 0;
  uintptr_t end = 0;
  /// PROT_READ and PROT_WRITE.
  int protection = 0;
};

/// Calls `found` for each mapping of a file whose path begins with `prefix`. Only one thread may use it.
void find_mappings(int maps, std::string_view prefix, void (*found)(const Mapping&));

}  // namespace gpurota::shim
