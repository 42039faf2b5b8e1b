// The budgets file as plain values. The parser checks them; the policy trusts them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.h"

namespace gpurota {

/// Extra budget that lapses by itself.
struct Grant {
  double share = 0;
  /// Added to the account's cap. An account with no cap stays without one.
  double cap_gpu_hours = 0;
  /// Unix seconds. The grant counts strictly before this time.
  Seconds until{};
  std::string why;

  bool operator==(const Grant&) const = default;
};

struct AccountBudget {
  /// Finite and not negative. It has meaning only beside its siblings' shares.
  double share = 0;
  /// Charged GPU-hours in one lookback, for this account and all below it.
  std::optional<double> cap_gpu_hours;
  /// Users and @groups as written, without those inherited. The policy reads neither list.
  std::vector<std::string> users;
  std::vector<std::string> managers;
  std::string why;
  std::vector<Grant> grants;

  bool operator==(const AccountBudget&) const = default;
  [[nodiscard]] double share_at(Seconds now) const;
  [[nodiscard]] std::optional<double> cap_gpu_hours_at(Seconds now) const;
};

struct Budgets {
  /// By full path, such as `language/pretrain`. Every ancestor of an account is present too.
  std::map<std::string, AccountBudget, std::less<>> accounts;
  Seconds lookback{7 * 86400};
  /// What one second of a GPU costs, by GPU type in lower case. A type that is not listed costs 1.
  std::map<std::string, double, std::less<>> charge_rates;

  bool operator==(const Budgets&) const = default;
  /// Whether `path` is an account with none below it. Only those take jobs.
  [[nodiscard]] bool is_leaf(std::string_view path) const;
  /// The rate of the longest listed type that `gpu_type` is (see `is_gpu_type`).
  [[nodiscard]] double charge_rate(std::string_view gpu_type) const;
};

/// What a cluster with no budgets file has: one account, `default`, open to all.
Budgets default_budgets();

/// `language` for `language/pretrain`, and the empty root for `language`.
std::string_view parent_account(std::string_view path);

/// Whether a GPU of type `actual` answers to `wanted`: whole words of it, in any letter case, so that
/// `h100` is `NVIDIA H100 80GB HBM3` and `a10` is not `A100`. Every GPU answers to the empty type.
bool is_gpu_type(std::string_view actual, std::string_view wanted);

}  // namespace gpurota
