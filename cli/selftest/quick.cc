#include "cli/selftest/quick.h"

#include <algorithm>
#include <future>

#include "base/install.h"
#include "base/nvidia/nvml.h"
#include "base/nvidia/nvml_access.h"
#include "base/nvidia/nvml_topology.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/selftest/gpus.h"
#include "cli/selftest/workload.h"

namespace gpurota::cli::selftest {

namespace {

constexpr Seconds kDriverTime{120};
constexpr uint64_t kMemoryDivisor = 128;

Result<std::string> digest_on(const std::string& uuids, Bytes memory, const std::vector<std::string>& extra,
                              Seconds limit) {
  SpawnOptions options{.argv = {installed_path("bin/gpurota-burn"), "--steps", "20", "--step-ms", "10",
                                "--memory", fmt::format("{}B", memory.count)},
                       .environment = current_environment()};
  options.argv.insert(options.argv.end(), extra.begin(), extra.end());
  set_variable(*options.environment, "CUDA_VISIBLE_DEVICES", uuids);
  const ProgramOutput output = TRY(run_program(std::move(options), limit));
  const std::string digest = Progress(output.text).digest;
  if (output.exit_code == 0 && !digest.empty()) return digest;
  const auto lines = split(output.text, "\n");
  return fail("gpurota-burn exited with {}: {}", output.exit_code, lines.empty() ? "" : lines.back());
}

Bytes memory_for(const Nvml::Gpu& gpu, std::optional<Bytes> asked) {
  return asked.value_or(std::max(mebibytes(1), mebibytes(gpu.total.count / kMemoryDivisor >> 20)));
}

Finding test_gpu(const Nvml::Gpu& gpu, std::optional<Bytes> asked, Seconds limit) {
  const Bytes memory = memory_for(gpu, asked);
  const auto first = digest_on(gpu.uuid, memory, {}, limit / 2);
  const auto second = first ? digest_on(gpu.uuid, memory, {"--graphs"}, limit / 2) : first;
  if (!second) return failed(second.error().message);
  if (*first != *second) return failed(fmt::format("the same work gave digests {} and {}", *first, *second));
  return {.detail = fmt::format("digest {} twice, over {}", *first, format_size(memory))};
}

/// Each GPU that is in no group yet, with the later ones to which it has an NVLink. PCIe is left out: on many
/// a sound host, direct copies over it do not work and are not used.
Result<std::vector<std::vector<Nvml::Gpu>>> linked_groups(const std::vector<Nvml::Gpu>& gpus) {
  const nvml::Patience patience(kDriverTime);
  std::vector<std::string> uuids;
  uuids.reserve(gpus.size());
  for (const Nvml::Gpu& gpu : gpus) uuids.push_back(gpu.uuid);
  const std::vector<GpuWiring> wiring = find_wiring(TRY(Nvml::load()), uuids);
  std::vector<std::vector<Nvml::Gpu>> groups;
  std::vector<bool> grouped(gpus.size());
  for (size_t first = 0; first < gpus.size(); ++first) {
    if (grouped[first]) continue;
    std::vector<Nvml::Gpu> group{gpus[first]};
    for (size_t other = first + 1; other < wiring[first].nearness.size(); ++other) {
      if (wiring[first].nearness[other] < kNearnessOfLink || uuids[other] == uuids[first]) continue;
      group.push_back(gpus[other]);
      grouped[other] = true;
    }
    if (group.size() > 1) groups.push_back(std::move(group));
  }
  return groups;
}

void test_links(const std::vector<Nvml::Gpu>& group, std::optional<Bytes> asked, Seconds limit,
                Report& report) {
  std::vector<std::string> uuids;
  std::vector<std::string> indices;
  for (const Nvml::Gpu& gpu : group) {
    uuids.push_back(gpu.uuid);
    indices.push_back(std::to_string(gpu.index));
  }
  const Bytes memory = memory_for(group.front(), asked);
  const auto digest = digest_on(join(uuids, ","), memory, {"--device", "all", "--peers"}, limit);
  report.add("links " + join(indices, ","),
             digest ? Finding{.detail = format_size(memory) + " went from each to each, intact"}
                    : failed(digest.error().message));
}

Result<std::vector<Nvml::Gpu>> find_gpus(const std::vector<std::string>& named) {
  const nvml::Patience patience(kDriverTime);
  const std::vector<Nvml::Gpu> present = TRY(TRY(Nvml::load()).gpus());
  const auto names = allowed_gpus(named);
  std::vector<Nvml::Gpu> chosen = names ? std::vector<Nvml::Gpu>() : present;
  for (const std::string& name : names.value_or(std::vector<std::string>())) {
    const auto gpu = std::ranges::find_if(present, [&](const Nvml::Gpu& one) { return has_name(one, name); });
    if (gpu == present.end()) return fail("the driver shows no GPU {}", name);
    chosen.push_back(*gpu);
  }
  if (chosen.empty()) return fail("there is no GPU to test");
  return chosen;
}

}  // namespace

void test_quickly(const std::vector<std::string>& named, std::optional<Bytes> memory, Seconds limit,
                  Report& report) {
  const auto gpus = find_gpus(named);
  if (!gpus) return report.add("gpus", failed(gpus.error().message));
  std::vector<std::future<Finding>> findings;
  for (const Nvml::Gpu& gpu : *gpus) {
    if (is_simulated(gpu.name)) report.mark_simulated();
    findings.push_back(std::async(std::launch::async, test_gpu, gpu, memory, limit));
  }
  for (size_t i = 0; i < findings.size(); ++i)
    report.add(fmt::format("gpu {}", (*gpus)[i].index), findings[i].get());
  if (gpus->size() < 2) return;
  const auto groups = linked_groups(*gpus);
  if (!groups) return report.add("links", failed(groups.error().message));
  for (const std::vector<Nvml::Gpu>& group : *groups) test_links(group, memory, limit, report);
}

}  // namespace gpurota::cli::selftest
