// `simulate --faults`.
#pragma once

#include "cli/command.h"

namespace gpurota::cli {

Result<int> simulate_faults(const Arguments& arguments);

}  // namespace gpurota::cli
