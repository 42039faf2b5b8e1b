// The whole selftest: each workload under each rung, and then slices.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/units.h"
#include "cli/selftest/report.h"
#include "cli/selftest/rig.h"

namespace gpurota::cli::selftest {

struct Plan {
  bool simulated = false;
  std::vector<std::string> gpus;
  std::vector<std::string> up_options;
  std::optional<Bytes> memory;
  /// Only with --torch.
  std::optional<std::string> python;
};

/// Starts `rig`, and leaves it for the caller to stop.
void test_fully(Plan plan, Rig& rig, Report& report);

}  // namespace gpurota::cli::selftest
