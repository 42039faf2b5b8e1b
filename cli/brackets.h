// Lists whose items may hold ranges in brackets.
#pragma once

#include <string_view>
#include <vector>

namespace gpurota::cli {

/// The pieces between any of `separators`, empty ones too. Those within `7_[0-8:2,11]` part nothing.
inline std::vector<std::string_view> split_outside_brackets(std::string_view list,
                                                            std::string_view separators) {
  std::vector<std::string_view> pieces;
  size_t begin = 0;
  bool in_brackets = false;
  for (size_t i = 0; i < list.size(); ++i) {
    if (list[i] == '[' || list[i] == ']') in_brackets = list[i] == '[';
    if (in_brackets || separators.find(list[i]) == std::string_view::npos) continue;
    pieces.push_back(list.substr(begin, i - begin));
    begin = i + 1;
  }
  pieces.push_back(list.substr(begin));
  return pieces;
}

}  // namespace gpurota::cli
