// Jobs that share the GPU, judged by their own timing of their work; and what the shim costs.
#pragma once

#include "cli/selftest/report.h"
#include "cli/selftest/rig.h"

namespace gpurota::cli::selftest {

/// A speed that misses its target is shown as such, but fails nothing: it depends on how busy the CPUs are.
void check_slices(Rig& rig, Report& report);

}  // namespace gpurota::cli::selftest
