// Finding what a person meant by a name, and quoting it back safely.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpurota {

/// The candidate that is fewest edits away from `name`, in any letter case. Empty if there is none.
std::string nearest(std::string_view name, const std::vector<std::string>& candidates);

/// Typed text for a message: in quotes, on one line, without control characters, and cut if it is long.
std::string in_quotes(std::string_view text);

}  // namespace gpurota
