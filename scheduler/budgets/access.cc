#include "scheduler/budgets/access.h"

#include <algorithm>

#include "base/ranges.h"
#include "base/spelling.h"
#include "base/text.h"
#include "scheduler/budgets/names.h"

namespace gpurota {
namespace {

bool names(const std::vector<std::string>& list, const Person& person) {
  return std::any_of(list.begin(), list.end(), [&](const std::string& entry) {
    if (!entry.starts_with('@')) return entry == person.name;
    return contains(person.groups, entry.substr(1));
  });
}

}  // namespace

bool is_member(const Budgets& budgets, std::string_view account, const Person& person) {
  bool open_to_all = true;
  for (std::string_view path = account; !path.empty(); path = parent_account(path)) {
    const auto found = budgets.accounts.find(path);
    if (found == budgets.accounts.end()) return false;
    if (names(found->second.users, person)) return true;
    open_to_all = open_to_all && found->second.users.empty();
  }
  return open_to_all;
}

std::vector<std::string> accounts_of(const Budgets& budgets, const Person& person) {
  std::vector<std::string> paths;
  for (const auto& [path, account] : budgets.accounts) {
    if (budgets.is_leaf(path) && is_member(budgets, path, person)) paths.push_back(path);
  }
  return paths;
}

std::vector<std::string> managed_by(const Budgets& budgets, const Person& person) {
  std::vector<std::string> paths;
  for (const auto& [path, account] : budgets.accounts) {
    if (names(account.managers, person)) paths.push_back(path);
  }
  return paths;
}

Result<> check_managed(const std::vector<BudgetChange>& changes, const std::vector<std::string>& managed) {
  for (const BudgetChange& change : changes) {
    if (std::any_of(managed.begin(), managed.end(),
                    [&](const std::string& path) { return is_below(change.account, path); })) {
      continue;
    }
    return fail("the file changes {}{}, but you manage only what is below {}; undo that, or ask an operator",
                change.key, change.account.empty() ? "" : " of " + in_quotes(change.account),
                join(managed, ", "));
  }
  return {};
}

}  // namespace gpurota
