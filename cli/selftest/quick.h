// The short test that a repair ends with.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/units.h"
#include "cli/selftest/report.h"

namespace gpurota::cli::selftest {

/// Has each GPU do the same work in two ways, and compares the digests. It starts no cluster. Every GPU that
/// is named, or else every one in CUDA_VISIBLE_DEVICES, or else all, must be there and must pass.
void test_quickly(const std::vector<std::string>& named, std::optional<Bytes> memory, Seconds limit,
                  Report& report);

}  // namespace gpurota::cli::selftest
