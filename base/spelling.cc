#include "base/spelling.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "base/text.h"

namespace gpurota {
namespace {

constexpr size_t kLongestQuote = 100;

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string nearest(std::string_view name, const std::vector<std::string>& candidates) {
  const std::string wanted = lower_case(name.substr(0, kLongestQuote));
  std::string best;
  size_t least = std::numeric_limits<size_t>::max();
  for (const std::string& candidate : candidates) {
    const std::string whole = lower_case(candidate);
    // People often give only the last part of a path.
    const size_t distance = std::min(edit_distance(wanted, whole), edit_distance(wanted, base_name(whole)));
    if (distance < least) {
      least = distance;
      best = candidate;
    }
  }
  return best;
}

std::string in_quotes(std::string_view text) {
  std::string quoted = "'";
  for (const char letter : text.substr(0, kLongestQuote)) {
    const auto byte = static_cast<unsigned char>(letter);
    quoted += byte < ' ' || byte == 0x7f ? fmt::format("\\x{:02x}", byte) : std::string(1, letter);
  }
  return quoted + (text.size() > kLongestQuote ? "...'" : "'");
}

}  // namespace gpurota
