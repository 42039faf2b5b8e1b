// gpurota's own small state files, which may be damaged, and the output of its own programs.

#include <cmath>

#include "agent/boot.h"
#include "agent/job_directory.h"
#include "agent/lease.h"
#include "base/text.h"
#include "ckpt/tiers/shared_tier.h"
#include "cli/local/settings.h"
#include "cli/selftest/slice_figures.h"
#include "cli/selftest/workload.h"
#include "tests/fuzz/target.h"

namespace gpurota::fuzz {
namespace {

bool lease(const std::string& text) {
  file_with(text, "lease");
  const double left = agent::HostLease(scratch()).left().count();
  expect(std::isfinite(left), "a lease that is on file has an end");
  expect(left <= 0 || text.find(agent::boot_id()) != std::string::npos, "a lease is for one boot");
  return left > 0;
}

bool exit_status(const std::string& text) {
  file_with(text, "status");
  const auto exit = agent::JobDirectory(scratch()).read_exit();
  expect(!exit || (text.ends_with('\n') && text.find(std::to_string(exit->code)) != std::string::npos),
         "an exit code is in the file, and was written whole");
  return exit.has_value();
}

bool tier_id(const std::string& text) {
  file_with(text, "id");
  const auto id = ckpt::tiers::tier_id(scratch(), false);
  expect(!id || (!id->empty() && text.find(*id) != std::string::npos), "a tier's id is in its file");
  return static_cast<bool>(id);
}

bool local_settings(const std::string& text) {
  file_with(text, "settings");
  const auto settings = cli::load_settings(scratch()).value_or(std::nullopt);
  if (!settings) return false;
  expect(settings->hosts >= 1 && settings->gpus >= 0, "a cluster has a host");
  return true;
}

bool workload_output(const std::string& text) {
  const size_t lines = split(text, "\n").size();
  const cli::selftest::Progress progress(text);
  const size_t launches = cli::selftest::parse_trace(text).size();
  expect(progress.steps + launches <= lines, "a line counts once");
  expect(text.ends_with('\n') || cli::selftest::Progress(text + "0").digest == progress.digest,
         "half a line is not read");
  return progress.in_order && progress.steps + launches > 0;
}

}  // namespace

Targets state_targets() {
  return {
      {"lease", lease, {fmt::format("gpurota-lease-1 {} 0000009000000000.500\n", agent::boot_id())}},
      {"exit_status", exit_status, {"0\n", "137\n"}},
      {"tier_id", tier_id, {"gpurota-tier 1 0123abcd\n"}},
      {"local_settings",
       local_settings,
       {"gpurota-settings 1\n--simulated yes\n--hosts 2\n--gpus 2\n--gpu-memory 4G\n--label rack=a,b\n"}},
      {"workload_output", workload_output, {"step 1\nstep 2\ndigest 0f\n", "work 1.5 1.6 2e0\n"}},
  };
}

}  // namespace gpurota::fuzz
