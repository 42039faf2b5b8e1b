#include "scheduler/leader/web/parameters.h"

#include <cmath>

#include "base/ranges.h"
#include "base/spelling.h"
#include "base/text.h"

namespace gpurota::leader::web {
namespace {

constexpr double kMostSeconds = 1e11;

}  // namespace

Result<Parameters> Parameters::of(const http::Request& request,
                                  std::initializer_list<std::string_view> known) {
  for (const auto& [name, value] : request.query) {
    if (contains(known, name)) continue;
    return fail("unknown parameter {}; this route takes {}", in_quotes(name),
                known.size() == 0 ? "none" : join(known, ", "));
  }
  return Parameters(request);
}

std::optional<std::string> Parameters::text(std::string_view name) const {
  const auto found = request_->query.find(name);
  return found == request_->query.end() ? std::nullopt : std::optional(found->second);
}

Result<std::optional<uint64_t>> Parameters::count(std::string_view name, uint64_t least,
                                                  uint64_t most) const {
  const std::optional<std::string> given = text(name);
  const auto number = given ? parse_number<uint64_t>(*given) : std::nullopt;
  if (!given || (number && *number >= least && *number <= most)) return number;
  return fail("{}: {} is not a whole number from {} {}", name, in_quotes(*given), least,
              most == UINT64_MAX ? "up" : fmt::format("to {}", most));
}

Result<std::optional<double>> Parameters::seconds(std::string_view name) const {
  const std::optional<std::string> given = text(name);
  const auto number = given ? parse_number<double>(*given) : std::nullopt;
  if (!given || (number && std::abs(*number) <= kMostSeconds)) return number;
  return fail("{}: {} is not a number of seconds", name, in_quotes(*given));
}

}  // namespace gpurota::leader::web
