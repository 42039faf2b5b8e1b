#include "cli/selftest/gpus.h"

#include <algorithm>
#include <cstdlib>

#include "base/nvidia/nvml.h"
#include "base/text.h"
#include "cli/output.h"

namespace gpurota::cli::selftest {

namespace {

/// The driver keeps some of an idle GPU's memory for itself: under 1 GiB, or this part of a large one.
constexpr uint64_t kIdleDivisor = 100;

/// Empty if the GPU can be used.
std::string objection_to(const Nvml& nvml, const Nvml::Gpu& gpu) {
  if (nvml.mig_mode(gpu.uuid).value_or(false)) return "it is in MIG mode, in which the driver cannot park";
  const auto memory = nvml.memory(gpu.uuid);
  if (!memory) return memory.error().message;
  // In a container the list can leave out other containers' processes, but their memory shows.
  const bool listed = !nvml.compute_processes(gpu.uuid).value_or({}).empty();
  if (listed || memory->used > std::max(gibibytes(1), Bytes{gpu.total.count / kIdleDivisor})) {
    return fmt::format("it is busy, with {} in use", format_size(memory->used));
  }
  return "";
}

}  // namespace

Result<std::vector<std::string>> choose_gpus(std::vector<std::string> named, Report& report) {
  const auto nvml = Nvml::load();
  if (!nvml) return fail("{} (--simulated needs no driver)", nvml.error().message);
  const char* visible = named.empty() ? std::getenv("CUDA_VISIBLE_DEVICES") : nullptr;
  for (const std::string_view name : split(visible != nullptr ? visible : "", ", ")) named.emplace_back(name);
  const bool limited = !named.empty() || visible != nullptr;

  std::vector<Nvml::Gpu> idle;
  for (const Nvml::Gpu& gpu : TRY(nvml->gpus())) {
    const bool allowed = !limited || std::any_of(named.begin(), named.end(), [&](const std::string& name) {
      return name == std::to_string(gpu.index) || (name.starts_with("GPU-") && gpu.uuid.starts_with(name));
    });
    const std::string objection = allowed
                                      ? objection_to(*nvml, gpu)
                                      : (visible ? "it is not in CUDA_VISIBLE_DEVICES" : "--gpu omits it");
    if (objection.empty()) {
      idle.push_back(gpu);
    } else {
      report.add_fact(fmt::format("gpu {}", gpu.index), "left alone: " + objection);
    }
  }
  if (idle.empty()) return fail("there is no idle GPU to test");
  for (auto first = idle.begin(); first != idle.end(); ++first) {
    const auto second =
        std::find_if(first + 1, idle.end(), [&](const auto& gpu) { return gpu.name == first->name; });
    if (second != idle.end()) return std::vector{first->uuid, second->uuid};
  }
  return std::vector{idle.front().uuid};
}

}  // namespace gpurota::cli::selftest
