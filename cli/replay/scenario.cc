#include "cli/replay/scenario.h"

#include <filesystem>

#include "cli/output.h"

namespace gpurota::cli {

Result<PolicyChoice> chosen_policy(const Arguments& arguments) {
  // In the order of `policy::Order`.
  const std::vector<std::string_view> names = {"fair", "priority", "fair-tree"};
  const size_t order = TRY(arguments.choice("--policy", names)).value_or(0);
  return PolicyChoice{static_cast<policy::Order>(order), names[order]};
}

Result<replay::Scenario> load_scenario(const Arguments& arguments) {
  const bool from_history = arguments.has("--history");
  for (const std::string_view option : {"--budgets", "--hosts", "--gpus"}) {
    if (arguments.has(option) == from_history) continue;
    return from_history ? refuse("--history needs {}", option)
                        : refuse("{} goes with --history; a scenario has its own", option);
  }
  if (!from_history) return or_refuse(replay::load_scenario(*arguments.text("SCENARIO")));
  const auto hosts = static_cast<int>(*TRY(arguments.integer("--hosts", 1, replay::kMostHosts)));
  const auto gpus = static_cast<int>(*TRY(arguments.integer("--gpus", 1, policy::kMaxHostGpus)));
  return or_refuse(
      replay::load_history(*arguments.text("--history"), *arguments.text("--budgets"), hosts, gpus));
}

Result<> refuse_to_overwrite_input(const Arguments& arguments, std::string_view option) {
  std::vector<std::string> inputs{arguments.text("--history").value_or(""),
                                  arguments.text("--budgets").value_or("")};
  if (const auto directory = arguments.text("SCENARIO")) {
    for (const char* name : {"/scenario.toml", "/budgets.toml", "/jobs.csv"})
      inputs.push_back(*directory + name);
  }
  for (const std::string& input : inputs) {
    std::error_code missing;
    if (std::filesystem::equivalent(input, arguments.text(option).value_or(""), missing))
      return refuse("{} would overwrite the input {}", option, input);
  }
  return {};
}

void hint_at_charge_rates(const replay::Scenario& scenario) {
  if (scenario.budgets.charge_rates.empty()) return;
  print_hint("a replay's GPUs have no type, so charge_rates are ignored and caps count plain GPU-hours");
}

}  // namespace gpurota::cli
