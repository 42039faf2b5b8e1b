#include "scheduler/budgets/names.h"

#include "base/text.h"

namespace gpurota {

std::optional<std::string> find_account(const Budgets& budgets, std::string_view path) {
  if (budgets.accounts.contains(path)) return std::string(path);
  const std::string wanted = lower_case(path);
  for (const auto& [name, account] : budgets.accounts) {
    if (name.size() == wanted.size() && lower_case(name) == wanted) return name;
  }
  return std::nullopt;
}

bool is_below(std::string_view path, std::string_view ancestor) {
  return path.size() > ancestor.size() && path.starts_with(ancestor) && path[ancestor.size()] == '/';
}

}  // namespace gpurota
