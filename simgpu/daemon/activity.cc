#include "simgpu/daemon/activity.h"

#include <algorithm>

#include "base/units.h"

namespace gpurota::simgpu {
namespace {

constexpr double kStep = 0.01;

int64_t step_at(double time) { return static_cast<int64_t>(time / kStep); }

double overlap(int64_t step, double from, double to) {
  const double start = static_cast<double>(step) * kStep;
  return std::max(0.0, std::min(to, start + kStep) - std::max(from, start));
}

}  // namespace

void Activity::add(pid_t pid, double start, double end) {
  const double now = unix_now();
  start = std::max(now - kMemory, start);
  end = std::min(now, end);
  busy_.erase(busy_.begin(), busy_.lower_bound({step_at(now - kMemory), 0}));
  if (end <= start) return;
  for (int64_t step = step_at(start); step <= step_at(end); ++step)
    busy_[{step, pid}] += overlap(step, start, end);
}

std::map<pid_t, double> Activity::between(double from, double to) const {
  std::map<pid_t, double> seconds;
  for (auto entry = busy_.lower_bound({step_at(from), 0}); entry != busy_.end(); ++entry) {
    const auto [step, pid] = entry->first;
    // The present step is only partly over, and all that it holds lies in that part.
    const double passed = overlap(step, 0, to);
    if (passed > 0) seconds[pid] += entry->second * overlap(step, from, to) / passed;
  }
  return seconds;
}

}  // namespace gpurota::simgpu
