// What differs between two budgets.
#pragma once

#include <string>
#include <vector>

#include "scheduler/policy/budgets.h"

namespace gpurota {

/// One setting that differs. Every account has a share, so that one shows an account coming or going.
struct BudgetChange {
  /// Empty for what belongs to no account.
  std::string account;
  std::string key;
  /// As TOML. Empty where the setting is absent.
  std::string before;
  std::string after;

  bool operator==(const BudgetChange&) const = default;
};

std::vector<BudgetChange> changes_between(const Budgets& before, const Budgets& after);

/// `budgets` with each account that `running` also has spelled as it is there, since usage and jobs go by
/// an account's exact path.
Budgets spelled_like(const Budgets& running, const Budgets& budgets);

}  // namespace gpurota
