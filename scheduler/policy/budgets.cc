#include "scheduler/policy/budgets.h"

#include <algorithm>

#include "base/text.h"

namespace gpurota {

double AccountBudget::share_at(Seconds now) const {
  double total = share;
  for (const Grant& grant : grants) {
    if (now < grant.until) total += grant.share;
  }
  return total;
}

std::optional<double> AccountBudget::cap_gpu_hours_at(Seconds now) const {
  if (!cap_gpu_hours) return std::nullopt;
  double total = *cap_gpu_hours;
  for (const Grant& grant : grants) {
    if (now < grant.until) total += grant.cap_gpu_hours;
  }
  return total;
}

bool Budgets::is_leaf(std::string_view path) const {
  if (!accounts.contains(path)) return false;
  const std::string prefix = std::string(path) + '/';
  const auto next = accounts.lower_bound(prefix);
  return next == accounts.end() || !next->first.starts_with(prefix);
}

double Budgets::charge_rate(std::string_view gpu_type) const {
  double found = 1;
  size_t longest = 0;
  for (const auto& [type, rate] : charge_rates) {
    if (type.size() > longest && is_gpu_type(gpu_type, type)) {
      found = rate;
      longest = type.size();
    }
  }
  return found;
}

Budgets default_budgets() {
  Budgets budgets;
  budgets.accounts["default"].share = 1;
  return budgets;
}

std::string_view parent_account(std::string_view path) {
  const size_t slash = path.rfind('/');
  return slash == std::string_view::npos ? std::string_view() : path.substr(0, slash);
}

bool is_gpu_type(std::string_view actual, std::string_view wanted) {
  constexpr std::string_view kBetweenWords = " -_";
  const std::string actual_text = lower_case(actual);
  const std::string wanted_text = lower_case(wanted);
  const auto have = split(actual_text, kBetweenWords);
  const auto want = split(wanted_text, kBetweenWords);
  return want.empty() || std::search(have.begin(), have.end(), want.begin(), want.end()) != have.end();
}

}  // namespace gpurota
