// What the kernel says of this boot.
#pragma once

#include <string>

#include "base/units.h"

namespace gpurota::agent {

/// Differs after each boot, when pids and the monotonic clock start over.
const std::string& boot_id();
/// Unlike `monotonic_now`, it counts the time for which the host was suspended.
Seconds time_since_boot();

}  // namespace gpurota::agent
