// What `simulate` and `report` replay.
#pragma once

#include <string>

#include "cli/command.h"
#include "scheduler/replay/replay.h"

namespace gpurota::cli {

struct PolicyChoice {
  policy::Order order;
  std::string_view name;
};

/// From `--policy`.
Result<PolicyChoice> chosen_policy(const Arguments& arguments);

/// From `SCENARIO`, or from `--history`, `--budgets`, `--hosts` and `--gpus`. One of the two must be given.
Result<replay::Scenario> load_scenario(const Arguments& arguments);

/// Refuses an `option` that names one of those files.
Result<> refuse_to_overwrite_input(const Arguments& arguments, std::string_view option);

/// Hints at what a replay leaves out of these budgets.
void hint_at_charge_rates(const replay::Scenario& scenario);

}  // namespace gpurota::cli
