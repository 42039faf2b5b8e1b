// A trace: the jobs of a scenario, or of a cluster's history. docs/simulator.md describes the columns.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "scheduler/policy/types.h"

namespace gpurota::replay {

struct TraceJob {
  std::string name;
  int line = 0;
  /// All that the policy is told.
  policy::JobSpec spec;
  /// How long it must run to finish.
  Seconds duration{};
  /// What a history says became of it.
  std::optional<policy::Time> began;
  std::optional<policy::Time> ended;
  std::optional<double> gpu_seconds;
};

/// In the order of submission, with ids from 1. An error is one line, `file_name:line: cause`.
Result<std::vector<TraceJob>> parse_trace(std::string_view text, const std::string& file_name);

}  // namespace gpurota::replay
