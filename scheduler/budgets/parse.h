// Reads a budgets file. docs/budgets.md describes the format.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/result.h"
#include "scheduler/policy/budgets.h"

namespace gpurota {

constexpr int kBudgetsVersion = 1;
constexpr size_t kMaxBudgetsFile = size_t{4} << 20;

struct BudgetsFile {
  Budgets budgets;
  /// The revision of the running budgets that the file was made from, if it says.
  std::optional<uint64_t> revision;
};

/// An error is one line, `file_name:line: cause`. Accounts keep their spelling, but no two differ only in
/// letter case: look them up with `find_account`.
Result<BudgetsFile> parse_budgets_file(std::string_view text, const std::string& file_name);
Result<Budgets> parse_budgets(std::string_view text, const std::string& file_name);

}  // namespace gpurota
