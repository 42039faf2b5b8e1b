// The jobs whose gates the slicer works, and what each has had of its GPUs.
#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "agent/slicing/slicer.h"

namespace gpurota::agent {

/// The slicer counts from each seating, and forgets when the agent stops. This hands its figures out in
/// pieces, for the job's record to add up. Thread-safe.
class Seating {
 public:
  explicit Seating(Seconds slice) : slicer_({.slice = slice}) {}

  [[nodiscard]] Slicer& slicer() { return slicer_; }

  /// Closes the job's gate if it is seated.
  void unseat(uint64_t job);
  /// What has been added since the last call. `first_kernel` counts from the latest seating.
  SliceFigures take_figures(uint64_t job);

 private:
  Slicer slicer_;
  std::mutex mutex_;
  /// By job: what is left over from seatings that have ended, less what has been taken of the present one.
  std::map<uint64_t, SliceFigures> balance_;
};

}  // namespace gpurota::agent
