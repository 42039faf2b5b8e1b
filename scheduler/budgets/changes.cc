#include "scheduler/budgets/changes.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "scheduler/budgets/format.h"

namespace gpurota {
namespace {

std::string value_of(const Settings& settings, const std::string& key) {
  const auto found = std::find_if(settings.begin(), settings.end(),
                                  [&](const auto& setting) { return setting.first == key; });
  return found == settings.end() ? "" : found->second;
}

void compare(const std::string& account, const Settings& before, const Settings& after,
             std::vector<BudgetChange>& changes) {
  for (const auto& [key, value] : before) {
    const std::string next = value_of(after, key);
    if (next != value) changes.push_back({account, key, value, next});
  }
  for (const auto& [key, value] : after) {
    if (value_of(before, key).empty()) changes.push_back({account, key, "", value});
  }
}

Settings settings_at(const Budgets& budgets, const std::string& path) {
  const auto found = budgets.accounts.find(path);
  return found == budgets.accounts.end() ? Settings() : settings_of(found->second);
}

}  // namespace

std::vector<BudgetChange> changes_between(const Budgets& before, const Budgets& after) {
  std::vector<BudgetChange> changes;
  compare("", settings_of(before), settings_of(after), changes);
  std::set<std::string> paths;
  for (const auto& [path, account] : before.accounts) paths.insert(path);
  for (const auto& [path, account] : after.accounts) paths.insert(path);
  for (const std::string& path : paths) {
    compare(path, settings_at(before, path), settings_at(after, path), changes);
  }
  return changes;
}

Budgets spelled_like(const Budgets& running, const Budgets& budgets) {
  std::map<std::string, std::string> spellings;
  for (const auto& [path, account] : running.accounts) spellings[lower_case(path)] = path;
  Budgets result = budgets;
  result.accounts.clear();
  for (const auto& [path, account] : budgets.accounts) {
    const std::string_view parent = parent_account(path);
    const std::string below_parent =
        parent.empty() ? path : spellings.at(lower_case(parent)) + path.substr(parent.size());
    result.accounts[spellings.try_emplace(lower_case(path), below_parent).first->second] = account;
  }
  return result;
}

}  // namespace gpurota
