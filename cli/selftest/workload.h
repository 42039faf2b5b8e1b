// A program whose result shows whether a suspension harmed it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/units.h"

namespace gpurota::cli::selftest {

/// As gpurota-burn does, it takes `--steps` and `--step-ms`, and prints `step N` after each step and
/// `digest HEX` at the end. The digest does not depend on the time that a step takes.
struct Workload {
  static constexpr size_t kSteps = 40;

  std::string name;
  std::vector<std::string> program;
  /// The least that it keeps on its GPU; zero if it uses none.
  Bytes gpu_memory;

  [[nodiscard]] std::vector<std::string> command(Seconds step, size_t steps = kSteps) const;
};

/// What a workload has printed so far.
struct Progress {
  explicit Progress(std::string_view output);

  size_t steps = 0;
  /// Each step's number is one more than the last's.
  bool in_order = true;
  std::string digest;
};

}  // namespace gpurota::cli::selftest
