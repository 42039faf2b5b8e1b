#include "base/install.h"

#include "base/files.h"

namespace gpurota {

std::string_view version() { return GPUROTA_VERSION; }

std::string installed_path(std::string_view relative) {
  static const std::string prefix =
      parent_of(parent_of(read_link("/proc/self/exe").value_or("/usr/bin/gpurota")));
  return prefix + "/" + std::string(relative);
}

}  // namespace gpurota
