#include "scheduler/policy/state/meter.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace gpurota::policy {
namespace {

/// Steps that cancel leave rounding behind, which would otherwise pile up for ever.
double without_dust(double rate) { return std::abs(rate) < 1e-9 ? 0 : rate; }

}  // namespace

void Meter::add_rate(double step, Time at, const Lookback& lookback) {
  slide(lookback);
  entering_ = without_dust(entering_ + step);
  total_ += step * (lookback.to - std::max(at, lookback.from)).count();
  if (at <= lookback.from) {
    leaving_ = without_dust(leaving_ + step);
  } else {
    steps_.emplace_back(at, step);
    std::push_heap(steps_.begin(), steps_.end(), std::greater<>());
  }
}

double Meter::total(const Lookback& lookback) {
  slide(lookback);
  return std::max(total_, 0.0);
}

void Meter::slide(const Lookback& lookback) {
  total_ += entering_ * (lookback.to - seen_.to).count();
  while (!steps_.empty() && steps_.front().first <= lookback.from) {
    const auto [at, step] = steps_.front();
    std::pop_heap(steps_.begin(), steps_.end(), std::greater<>());
    steps_.pop_back();
    total_ -= leaving_ * (at - seen_.from).count();
    leaving_ = without_dust(leaving_ + step);
    seen_.from = at;
  }
  total_ -= leaving_ * (lookback.from - seen_.from).count();
  seen_ = lookback;
  if (steps_.empty()) total_ = entering_ * (lookback.to - lookback.from).count();
}

}  // namespace gpurota::policy
