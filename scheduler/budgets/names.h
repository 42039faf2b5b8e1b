// The names of accounts.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/spelling.h"
#include "scheduler/policy/budgets.h"

namespace gpurota {

/// The budgets' own spelling of the account `path`, which may be in any letter case.
std::optional<std::string> find_account(const Budgets& budgets, std::string_view path);

/// Whether `path` is strictly below `ancestor`.
bool is_below(std::string_view path, std::string_view ancestor);

}  // namespace gpurota
