// The terms on which jobs sit on their GPUs.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/units.h"

namespace gpurota::agent {

struct Seat {
  uint64_t job = 0;
  /// UUIDs. They are granted together.
  std::vector<std::string> gpus;
  /// A job that does not share has its gate open for as long as it is seated.
  bool shared = false;
  /// The percent of each GPU's time that a sharing job is guaranteed.
  unsigned weight = 50;
  /// It takes its GPUs as soon as it wants them, up to its weight.
  bool serve = false;
  /// On each of its GPUs, contexts included; 0 is no limit.
  Bytes memory_limit;
};

struct SlicerSettings {
  /// A turn, for jobs of equal weight.
  Seconds slice{0.1};
  /// How long co-tenants wait for the queued work of a job whose turn has ended.
  Seconds drain_limit{10};
};

}  // namespace gpurota::agent
