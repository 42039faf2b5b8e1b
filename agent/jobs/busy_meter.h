// How long a GPU has really worked, from the driver's samples of its utilisation.
#pragma once

#include <string>

#include "base/event_loop.h"
#include "base/nvidia/nvml.h"
#include "base/units.h"

namespace gpurota::agent {

/// Making one is the mark. It samples on the loop's thread for as long as it lives, and counts the work of
/// every process on the GPU.
class BusyMeter {
 public:
  BusyMeter(EventLoop& loop, Nvml nvml, std::string uuid);
  BusyMeter(const BusyMeter&) = delete;
  BusyMeter& operator=(const BusyMeter&) = delete;

  /// Up to now. It never falls, and stays at zero where the driver gives no utilisation.
  Seconds busy();

 private:
  void tick();

  EventLoop& loop_;
  Nvml nvml_;
  std::string uuid_;
  Seconds sampled_at_;
  Seconds busy_{};
  Subscription timer_;
};

}  // namespace gpurota::agent
