#include "scheduler/policy/state/nearness.h"

#include <algorithm>
#include <utility>

namespace gpurota::policy {
namespace {

uint32_t between(const HostSpec& host, size_t a, size_t b) {
  const std::vector<uint32_t>& row = host.gpus[a].nearness;
  return b < row.size() ? row[b] : 0;
}

int64_t ties(const Host& host, int gpu, GpuMask others) {
  int64_t sum = 0;
  for_each_gpu(others & ~only(gpu), [&](int other) { sum += between(host.spec, gpu, other); });
  return sum;
}

int64_t ties(const Host& host, GpuMask gpus, GpuMask others) {
  int64_t sum = 0;
  for_each_gpu(gpus, [&](int gpu) { sum += ties(host, gpu, others); });
  return sum;
}

/// Adds the nearest of `among` to `set`, `more` times.
GpuMask grow(const Host& host, GpuMask set, GpuMask among, int more) {
  for (; more > 0; --more) {
    std::pair<int64_t, int> best{-1, 0};
    for_each_gpu(among & ~set, [&](int gpu) { best = std::max(best, {ties(host, gpu, set), -gpu}); });
    set |= only(-best.second);
  }
  return set;
}

}  // namespace

GpuMask nearest(const Host& host, GpuMask chosen, GpuMask among, int wanted) {
  if (wanted <= 0) return 0;
  if (count(among) <= wanted) return among;
  GpuMask best = 0;
  std::pair<int64_t, int64_t> best_score;
  for_each_gpu(among, [&](int seed) {
    const GpuMask set = grow(host, chosen | only(seed), among, wanted - 1);
    const std::pair score{ties(host, set, set), -ties(host, set, among & ~set)};
    if (best != 0 && score <= best_score) return;
    best = set;
    best_score = score;
  });
  return best & ~chosen;
}

double remoteness(const Host& host, GpuMask gpus) {
  const double pairs = count(gpus) * (count(gpus) - 1.0);
  return pairs > 0 ? 1 - static_cast<double>(ties(host, gpus, gpus)) / (pairs * host.best_nearness) : 0;
}

uint32_t best_nearness(const HostSpec& host) {
  uint32_t best = 0;
  uint32_t worst = UINT32_MAX;
  for (size_t a = 0; a < host.gpus.size(); ++a) {
    for (size_t b = 0; b < host.gpus[a].nearness.size() && b < host.gpus.size(); ++b) {
      if (a == b) continue;
      best = std::max(best, between(host, a, b));
      worst = std::min(worst, between(host, a, b));
    }
  }
  return best > worst ? best : 0;
}

}  // namespace gpurota::policy
