// Small string helpers.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpurota {

/// The pieces of `text` between any of `separators`, without the empty ones. They point into `text`.
inline std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  for (size_t start = text.find_first_not_of(separators); start != std::string_view::npos;) {
    const size_t end = text.find_first_of(separators, start);
    pieces.push_back(text.substr(start, end - start));
    start = text.find_first_not_of(separators, end);
  }
  return pieces;
}

inline std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlank = " \t\r\n";
  const size_t start = text.find_first_not_of(kBlank);
  if (start == std::string_view::npos) return {};
  return text.substr(start, text.find_last_not_of(kBlank) - start + 1);
}

inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

/// What follows the last slash. It points into `path`.
inline std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

template <class Strings>
std::string join(const Strings& pieces, std::string_view separator) {
  std::string text;
  std::string_view before;
  for (const auto& piece : pieces) {
    text.append(before).append(piece);
    before = separator;
  }
  return text;
}

/// `a, b and 3 more`, where `most` is 2.
template <class Strings>
std::string join_some(Strings pieces, size_t most) {
  if (pieces.size() <= most) return join(pieces, ", ");
  const size_t more = pieces.size() - most;
  pieces.resize(most);
  return join(pieces, ", ") + " and " + std::to_string(more) + " more";
}

/// The number that is all of `text`. An integer may be followed by its base.
template <class Number, class... Base>
std::optional<Number> parse_number(std::string_view text, Base... base) {
  Number value{};
  const auto [end, code] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  if (code != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

}  // namespace gpurota
