// An exact sum over the sliding lookback.
#pragma once

#include <utility>
#include <vector>

#include "scheduler/policy/types.h"

namespace gpurota::policy {

/// The stretch of time that counts. `from` and `to` must each never go back.
struct Lookback {
  Time from{};
  Time to{};
};

/// The integral of a stepwise rate over the lookback.
class Meter {
 public:
  /// The rate is higher by `step` from `at` on. `at` may lie anywhere up to `lookback.to`.
  void add_rate(double step, Time at, const Lookback& lookback);
  double total(const Lookback& lookback);
  [[nodiscard]] double rate() const { return entering_; }

 private:
  void slide(const Lookback& lookback);

  Lookback seen_;
  double total_ = 0;
  double entering_ = 0;
  double leaving_ = 0;
  /// The steps that the lookback's start has yet to pass, as a heap with the earliest on top.
  std::vector<std::pair<Time, double>> steps_;
};

}  // namespace gpurota::policy
