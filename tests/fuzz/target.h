// The targets of the program `parsers`. Each is one parser or a few, with what must hold of them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpurota::fuzz {

struct Target {
  std::string_view name;
  /// Says whether the input was accepted. Every seed must be, so that no property goes untried.
  bool (*try_input)(const std::string& input);
  std::vector<std::string> seeds;
};

using Targets = std::vector<Target>;

Targets word_targets();
Targets file_targets();
Targets network_targets();
Targets host_targets();
Targets checkpoint_targets();
Targets state_targets();

/// Aborts unless it `holds`.
void expect(bool holds, const char* what);

/// A directory of this run's own.
const std::string& scratch();
/// Writes a file there, and returns its path.
std::string file_with(std::string_view bytes, const std::string& name = "input");

template <class Plain>
std::string bytes_of(const Plain& plain) {
  return {reinterpret_cast<const char*>(&plain), sizeof plain};
}

inline bool has_nul(std::string_view text) { return text.find('\0') != std::string_view::npos; }

}  // namespace gpurota::fuzz
