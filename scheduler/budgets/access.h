// Who may use an account, and who may change it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "scheduler/budgets/changes.h"
#include "scheduler/policy/budgets.h"

namespace gpurota {

struct Person {
  std::string name;
  std::vector<std::string> groups;
};

/// Whether `users` of the account or of an ancestor names the person, or none of them has that list.
bool is_member(const Budgets& budgets, std::string_view account, const Person& person);

/// The accounts that take jobs from the person.
std::vector<std::string> accounts_of(const Budgets& budgets, const Person& person);

/// The accounts whose `managers` names the person.
std::vector<std::string> managed_by(const Budgets& budgets, const Person& person);

/// Fails at the first change that is not strictly below one of the `managed` accounts.
Result<> check_managed(const std::vector<BudgetChange>& changes, const std::vector<std::string>& managed);

}  // namespace gpurota
