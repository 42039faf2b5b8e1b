#include "agent/jobs/stint_meter.h"

#include <algorithm>
#include <utility>

namespace gpurota::agent {

void StintMeter::start(EventLoop& loop, const Nvml& nvml, const std::vector<std::string>& gpus) {
  if (!meters_.empty()) return;
  for (const std::string& gpu : gpus) {
    if (!nvml.utilisation(gpu)) return;
  }
  for (const std::string& gpu : gpus) meters_.emplace_back(loop, nvml, gpu);
  busy_ = {};
  read_at_ = monotonic_now();
}

SliceUse StintMeter::take(const SliceFigures& figures) {
  SliceUse use{.sliced = figures.sliced, .first_kernel = figures.first_kernel};
  if (meters_.empty()) return use;
  Seconds mean{};
  for (BusyMeter& meter : meters_) mean += meter.busy() / static_cast<double>(meters_.size());
  const Seconds now = monotonic_now();
  const Seconds worked = mean - std::exchange(busy_, mean);
  const Seconds passed = now - std::exchange(read_at_, now);
  use.busy = figures.busy + (figures.sliced - figures.timed) * std::clamp(worked / passed, 0.0, 1.0);
  return use;
}

}  // namespace gpurota::agent
