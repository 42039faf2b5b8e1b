// Which real GPUs the selftest may use.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "cli/selftest/report.h"

namespace gpurota::cli::selftest {

/// The UUID of an idle GPU and, if there is one, of a second of its model. `named` limits the choice, as
/// CUDA_VISIBLE_DEVICES does if it is empty; each is an index or the start of a UUID. Those passed over are
/// noted in `report`.
Result<std::vector<std::string>> choose_gpus(std::vector<std::string> named, Report& report);

}  // namespace gpurota::cli::selftest
