#include "cli/command.h"

#include <algorithm>

#include "base/text.h"
#include "cli/suggestions.h"

namespace gpurota::cli {

const std::vector<std::string>& Arguments::all(std::string_view name) const {
  return values_.at(std::string(name));
}

std::optional<std::string> Arguments::text(std::string_view name) const {
  if (!has(name)) return std::nullopt;
  return all(name).back();
}

Result<std::optional<int64_t>> Arguments::integer(std::string_view name, int64_t least, int64_t most) const {
  return parsed<int64_t>(name, [&](const std::string& text) -> Result<int64_t> {
    const auto number = parse_number<int64_t>(text);
    if (number && *number >= least && *number <= most) return *number;
    return fail("'{}' is not a whole number from {} to {}", text, least, most);
  });
}

Result<std::optional<Bytes>> Arguments::size(std::string_view name) const {
  return parsed<Bytes>(name, parse_size);
}

Result<std::optional<Seconds>> Arguments::duration(std::string_view name, BareNumber bare) const {
  return parsed<Seconds>(name, [&](const std::string& text) { return parse_duration(text, bare); });
}

Result<std::optional<size_t>> Arguments::choice(std::string_view name,
                                                const std::vector<std::string_view>& words) const {
  return parsed<size_t>(name, [&](const std::string& text) -> Result<size_t> {
    const auto word = std::find(words.begin(), words.end(), lower_case(text));
    if (word == words.end()) {
      return fail("'{}' is not one of {}{}", text, join(words, ", "),
                  did_you_mean(text, std::vector<std::string>(words.begin(), words.end())));
    }
    return static_cast<size_t>(word - words.begin());
  });
}

}  // namespace gpurota::cli
