// Budgets as text that `parse_budgets` reads back to the same values.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "scheduler/policy/budgets.h"

namespace gpurota {

/// Keys, each with its value as TOML.
using Settings = std::vector<std::pair<std::string, std::string>>;

Settings settings_of(const AccountBudget& account);
/// What belongs to no account: the lookback and the charge rates.
Settings settings_of(const Budgets& budgets);

std::string format_budgets(const Budgets& budgets, uint64_t revision);

}  // namespace gpurota
