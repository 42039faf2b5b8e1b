#include "cli/selftest/gpus.h"

#include <algorithm>
#include <cstdlib>

#include "base/text.h"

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

std::optional<std::vector<std::string>> allowed_gpus(const std::vector<std::string>& named) {
  if (!named.empty()) return named;
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) return std::nullopt;
  const auto names = split(visible, ", ");
  return std::vector<std::string>(names.begin(), names.end());
}

bool has_name(const Nvml::Gpu& gpu, const std::string& name) {
  return name == std::to_string(gpu.index) || (name.starts_with("GPU-") && gpu.uuid.starts_with(name));
}

bool is_simulated(std::string_view model) { return lower_case(model).find("simulated") != std::string::npos; }

Result<std::vector<std::string>> choose_gpus(const std::vector<std::string>& named, Report& report) {
  const auto nvml = Nvml::load();
  if (!nvml) return fail("{} (--simulated needs no driver)", nvml.error().message);
  const auto names = allowed_gpus(named);
  std::vector<Nvml::Gpu> idle;
  for (const Nvml::Gpu& gpu : TRY(nvml->gpus())) {
    const bool allowed =
        !names || std::ranges::any_of(*names, [&](const std::string& name) { return has_name(gpu, name); });
    const std::string objection =
        allowed ? objection_to(*nvml, gpu)
                : (named.empty() ? "it is not in CUDA_VISIBLE_DEVICES" : "--gpu omits it");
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
