// All that a replay starts from.
#pragma once

#include <string>
#include <vector>

#include "scheduler/policy/budgets.h"
#include "scheduler/replay/trace.h"

namespace gpurota::replay {

inline constexpr int kMostHosts = 100000;

struct Scenario {
  int hosts = 0;
  int gpus_per_host = 0;
  /// The replay runs from `start` to `horizon`, and is scored from `scored_from`.
  policy::Time start{};
  policy::Time scored_from{};
  policy::Time horizon{};
  Budgets budgets;
  /// In the order of submission, with ids from 1.
  std::vector<TraceJob> jobs;

  [[nodiscard]] int gpus() const { return hosts * gpus_per_host; }
};

/// Reads scenario.toml, budgets.toml and jobs.csv.
Result<Scenario> load_scenario(const std::string& directory);

/// The period that a `history --csv` file covers, under other budgets. Jobs that never ran are left out.
/// Those whose accounts the budgets lack stay, and run unallocated as they would in the cluster.
Result<Scenario> load_history(const std::string& history_file, const std::string& budgets_file, int hosts,
                              int gpus_per_host);

}  // namespace gpurota::replay
