// The measurements of slicing: which jobs to run on one GPU, and what to work out from when their work ran.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/units.h"

namespace gpurota::cli::selftest {

/// One launch, in Unix seconds.
struct Launch {
  double asked = 0;
  double start = 0;
  double end = 0;
};

/// In order of time.
using Trace = std::vector<Launch>;

/// From the output of gpurota-spin.
Trace parse_trace(std::string_view output);

struct SpinJob {
  /// For gpurota-spin.
  std::vector<std::string> options;
  unsigned weight = 50;
  bool serve = false;
};

struct SliceFigure {
  std::string name;
  double value = 0;
  std::string unit;
  /// It is on target from `least` to `most`.
  double least = 0;
  double most = 0;

  [[nodiscard]] bool on_target() const { return value >= least && value <= most; }
  [[nodiscard]] std::string describe() const;
};

struct SliceTrial {
  enum Kind { kShares, kHandover, kServe };

  std::string name;
  Kind kind = kShares;
  SpinJob first;
  SpinJob second;

  /// From the time in which both jobs were at work. `alone` is how busy the second job keeps a GPU with no
  /// gpurota. The first figure is always the overlap. Fails if they did not run together long enough to tell.
  [[nodiscard]] Result<std::vector<SliceFigure>> figures(const Trace& of_first, const Trace& of_second,
                                                         double alone) const;
};

std::vector<SliceTrial> slice_trials();

/// The part of the time from its first launch to its last in which the GPU worked.
double busy_part(const Trace& trace);

}  // namespace gpurota::cli::selftest
