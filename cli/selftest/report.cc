#include "cli/selftest/report.h"

#include <algorithm>
#include <array>

#include "base/files.h"
#include "cli/output.h"

namespace gpurota::cli::selftest {

namespace {

constexpr std::array kVerdicts{"passed", "failed", "skipped"};

}  // namespace

void Report::say(const std::string& line) const {
  if (as_json_) {
    (void)write_all(STDERR_FILENO, printable(line) + "\n");
  } else {
    print_line(line);
  }
}

void Report::mark_simulated() {
  const std::lock_guard lock(mutex_);
  simulated_ = true;
}

void Report::add_fact(const std::string& name, const std::string& value) {
  const std::lock_guard lock(mutex_);
  say(fmt::format("{:<14} {}", name, value));
  facts_.emplace_back(name, value);
}

void Report::add(const std::string& check, Finding finding) {
  const std::lock_guard lock(mutex_);
  if (findings_.empty()) say("");
  if (simulated_ && !finding.figures.empty()) finding.detail += " (simulated)";
  say(fmt::format("{:<8} {:<19} {}",
                  finding.verdict == Finding::kFailed ? "FAILED" : kVerdicts[finding.verdict], check,
                  finding.detail));
  for (const std::string& line : finding.evidence) say("    " + line);
  findings_.emplace_back(check, std::move(finding));
}

int Report::finish() {
  const std::lock_guard lock(mutex_);
  std::array<int, kVerdicts.size()> counts{};
  Json::Array checks;
  for (const auto& [name, finding] : findings_) {
    ++counts[finding.verdict];
    checks.emplace_back(Json::Object{{"name", name},
                                     {"result", kVerdicts[finding.verdict]},
                                     {"detail", finding.detail},
                                     {"figures", finding.figures},
                                     {"evidence", Json::array_of(finding.evidence)}});
  }
  say("");
  say(fmt::format("{} passed, {} failed, {} skipped{}", counts[Finding::kPassed], counts[Finding::kFailed],
                  counts[Finding::kSkipped],
                  simulated_ ? "; the GPUs were simulated, so no real one is qualified" : ""));
  const bool ok = counts[Finding::kFailed] == 0;
  if (as_json_) {
    print_json(Json::Object{{"ok", ok},
                            {"simulated", simulated_},
                            {"host", Json::Object(facts_.begin(), facts_.end())},
                            {"checks", std::move(checks)}});
  }
  return ok ? 0 : 1;
}

}  // namespace gpurota::cli::selftest
