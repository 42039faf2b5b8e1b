#include "agent/job_environment.h"

#include "agent/job_directory.h"
#include "base/text.h"
#include "proto/control_page.h"

namespace gpurota::agent {

namespace {

/// A job submitted from inside another job inherits that job's shim, which is of no use to it.
void put_first(std::vector<std::string>& environment, std::string_view name, const std::string& entry) {
  const std::string old = get_variable(environment, name).value_or("");
  std::vector<std::string_view> entries{entry};
  for (const std::string_view other : split(old, ":")) {
    if (other != entry && !other.ends_with(kit::kShim)) entries.push_back(other);
  }
  set_variable(environment, name, join(entries, ":"));
}

/// Behind the device filter a job's GPUs are the only ones, so their numbers survive a move.
std::string visible_devices(const proto::JobRecord& job) {
  if (!job.confinement().device_filter()) return join(job.gpus(), ",");
  std::vector<std::string> numbers;
  numbers.reserve(job.gpus_size());
  for (int i = 0; i < job.gpus_size(); ++i) numbers.push_back(std::to_string(i));
  return join(numbers, ",");
}

}  // namespace

std::vector<std::string> job_environment(const proto::JobRecord& job, const Config& config,
                                         const std::string& kit_path) {
  const auto& submitted = job.assignment().spec().environment();
  std::vector<std::string> environment(submitted.begin(), submitted.end());
  for (const std::string_view entry : config.job_environment) {
    const size_t equals = entry.find('=');
    set_variable(environment, entry.substr(0, equals), entry.substr(equals + 1));
  }
  if (!config.job_library_path.empty()) put_first(environment, "LD_LIBRARY_PATH", config.job_library_path);
  put_first(environment, "LD_PRELOAD", kit_path + std::string(kit::kShim));
  set_variable(environment, control::kPathVariable, kit_path + std::string(kit::kControlPage));
  set_variable(environment, "TMPDIR", kit_path + std::string(kit::kTemporary));
  set_variable(environment, "CUDA_VISIBLE_DEVICES", visible_devices(job));
  set_variable(environment, "GPUROTA_DEVICE_DIR", config.device_directory);
  set_variable(environment, "GPUROTA_JOB_ID", std::to_string(job.status().job()));
  set_variable(environment, "GPUROTA_RESTART_COUNT", std::to_string(job.status().starts()));
  return environment;
}

}  // namespace gpurota::agent
