#include "proto/image_fit.h"

#include <fmt/core.h>

#include <algorithm>
#include <string_view>
#include <vector>

#include "base/ranges.h"
#include "base/text.h"

namespace gpurota::proto {

namespace {

constexpr size_t kFeaturesNamed = 4;

std::optional<std::string> lacking_features(const HostInfo& host, const ImageNeeds& needs) {
  const auto& present = host.cpu_features();
  std::vector<std::string_view> lacking;
  for (const std::string& feature : needs.cpu_features()) {
    if (!contains(present, feature)) lacking.push_back(feature);
  }
  if (present.empty() || lacking.empty()) return std::nullopt;
  return join_some(lacking, kFeaturesNamed);
}

}  // namespace

ImageNeeds needs_on(const HostInfo& host, const std::string& gpu) {
  ImageNeeds needs;
  *needs.mutable_cpu_features() = host.cpu_features();
  needs.set_cpu_state_bytes(host.cpu_state_bytes());
  if (gpu.empty()) return needs;
  needs.set_driver_version(host.driver_version());
  for (const Gpu& candidate : host.gpus()) {
    if (candidate.uuid() == gpu) needs.set_gpu_model(candidate.model());
  }
  return needs;
}

std::optional<std::string> misfit(const HostInfo& host, const ImageNeeds& needs) {
  const std::string& driver = host.driver_version();
  if (!needs.driver_version().empty() && driver != needs.driver_version()) {
    return fmt::format("its image needs driver {}, and {} has {}", needs.driver_version(), host.name(),
                       driver.empty() ? "none" : driver);
  }
  const auto is_the_model = [&](const Gpu& gpu) { return gpu.model() == needs.gpu_model(); };
  if (!needs.gpu_model().empty() && std::none_of(host.gpus().begin(), host.gpus().end(), is_the_model)) {
    return fmt::format("its image needs the GPU model {}, and {} has {}", needs.gpu_model(), host.name(),
                       host.gpus().empty() ? "no GPU" : host.gpus(0).model());
  }
  if (const auto lacking = lacking_features(host, needs))
    return fmt::format("its image needs a CPU with {}, which {} lacks", *lacking, host.name());
  if (needs.cpu_state_bytes() != 0 && host.cpu_state_bytes() != 0 &&
      needs.cpu_state_bytes() != host.cpu_state_bytes()) {
    return fmt::format("its image needs a CPU with {} bytes of register state, and {}'s has {}",
                       needs.cpu_state_bytes(), host.name(), host.cpu_state_bytes());
  }
  return std::nullopt;
}

}  // namespace gpurota::proto
