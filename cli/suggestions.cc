#include "cli/suggestions.h"

#include <algorithm>

#include "base/ranges.h"
#include "base/spelling.h"
#include "base/text.h"
#include "cli/command.h"

namespace gpurota::cli {

namespace {

constexpr size_t kLongestTypo = 32;

std::string meant_by(std::string_view typed, const std::vector<std::string>& known) {
  const size_t letters = typed.size() - std::min(typed.find_first_not_of('-'), typed.size());
  if (letters < 2 || typed.size() > kLongestTypo) return {};
  const auto begins_so = [&](const std::string& word) { return word.starts_with(typed); };
  if (std::ranges::count_if(known, begins_so) == 1) return *std::ranges::find_if(known, begins_so);
  // `nearest` always finds something, and prefers the first of equals. So the first is one edit too far.
  const std::string too_far = std::string(typed).append(letters < 4 ? 2 : 3, '?');
  std::vector<std::string> candidates{too_far};
  candidates.insert(candidates.end(), known.begin(), known.end());
  const std::string found = nearest(typed, candidates);
  return found == too_far ? "" : found;
}

}  // namespace

std::string did_you_mean(std::string_view typed, const std::vector<std::string>& known) {
  const std::string meant = meant_by(typed, known);
  return meant.empty() || meant == typed ? "" : fmt::format(" (did you mean '{}'?)", meant);
}

std::vector<std::string> command_words_after(std::string_view words) {
  const std::string start = words.empty() ? "" : std::string(words) + " ";
  std::vector<std::string> next;
  for (const Command& command : all_commands()) {
    if (!command.name.starts_with(start)) continue;
    const std::string_view word = split(command.name.substr(start.size()), " ").front();
    if (!contains(next, word)) next.emplace_back(word);
  }
  return next;
}

}  // namespace gpurota::cli
