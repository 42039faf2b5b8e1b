#include "cli/selftest/workload.h"

#include "base/text.h"

namespace gpurota::cli::selftest {

std::vector<std::string> Workload::command(Seconds step, size_t steps) const {
  std::vector<std::string> words = program;
  words.insert(words.end(),
               {"--steps", std::to_string(steps), "--step-ms", fmt::format("{:.0f}", step.count() * 1000)});
  return words;
}

Progress::Progress(std::string_view output) {
  for (const std::string_view line : split(output.substr(0, output.rfind('\n') + 1), "\n")) {
    const auto words = split(line, " ");
    if (words.size() != 2) continue;
    if (words[0] == "digest") digest = words[1];
    if (words[0] == "step" && parse_number<size_t>(words[1]) != ++steps) in_order = false;
  }
}

}  // namespace gpurota::cli::selftest
