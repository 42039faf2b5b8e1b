// The operator's bounds on the repair loop. docs/repair.md describes them.
#pragma once

#include <cstddef>

#include "base/units.h"

namespace gpurota::leader {

struct RepairSettings {
  /// Of the cluster's GPUs.
  double limit_percent = 10;
  /// For each stage.
  Seconds timeout{3600};
  /// A target that was repaired this often within `memory` is left to a person when it fails again.
  size_t repeats = 3;
  Seconds memory{86400};
};

}  // namespace gpurota::leader
