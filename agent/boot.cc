#include "agent/boot.h"

#include <ctime>

#include "base/files.h"
#include "base/text.h"

namespace gpurota::agent {

const std::string& boot_id() {
  static const std::string id(trim(read_file("/proc/sys/kernel/random/boot_id").value_or("")));
  return id;
}

Seconds time_since_boot() {
  timespec now{};
  ::clock_gettime(CLOCK_BOOTTIME, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

}  // namespace gpurota::agent
