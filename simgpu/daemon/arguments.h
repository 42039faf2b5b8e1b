// Reading gpurota-simgpu's command line.
#pragma once

#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace gpurota::simgpu {

struct Arguments {
  std::map<std::string, std::string> options;
  std::vector<std::string> words;

  [[nodiscard]] Result<std::string> required(const std::string& name) const {
    const auto found = options.find(name);
    if (found == options.end() || found->second.empty()) return fail("--{} is required; see --help", name);
    return found->second;
  }

  [[nodiscard]] std::string optional(const std::string& name, const std::string& fallback) const {
    return required(name).value_or(fallback);
  }
};

/// Every option in `names` takes a value.
Result<Arguments> parse_arguments(int argc, char** argv, std::initializer_list<const char*> names);

/// `what` names the value in an error.
Result<int> number_in(std::string_view what, std::string_view text, int least, int most);

/// The place of `text` among `choices`.
Result<size_t> one_of(std::string_view what, std::string_view text,
                      const std::vector<std::string_view>& choices);

}  // namespace gpurota::simgpu
