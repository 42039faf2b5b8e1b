#include "agent/host/seating.h"

namespace gpurota::agent {

namespace {

void add(SliceFigures& total, const SliceFigures& more, double sign) {
  total.sliced += sign * more.sliced;
  total.timed += sign * more.timed;
  total.busy += sign * more.busy;
  if (!total.first_kernel && sign > 0) total.first_kernel = more.first_kernel;
}

}  // namespace

void Seating::unseat(uint64_t job) {
  const std::lock_guard lock(mutex_);
  if (const auto figures = slicer_.unseat(job)) add(balance_[job], *figures, 1);
}

SliceFigures Seating::take_figures(uint64_t job) {
  const std::lock_guard lock(mutex_);
  SliceFigures taken;
  if (const auto earlier = balance_.extract(job)) taken = earlier.mapped();
  if (const auto present = slicer_.figures(job)) {
    add(taken, *present, 1);
    add(balance_[job], *present, -1);
  }
  return taken;
}

}  // namespace gpurota::agent
