// What a job has had of its GPUs during a stint.
#pragma once

#include <list>
#include <string>
#include <vector>

#include "agent/jobs/busy_meter.h"
#include "agent/logic/job_logic.h"
#include "agent/slicing/slicer.h"

namespace gpurota::agent {

/// The shim times a job's work only beside a co-tenant. For the rest of its turns the GPUs' own figures
/// serve.
class StintMeter {
 public:
  /// Does nothing if it runs already, or if the driver gives no utilisation for one of `gpus`.
  void start(EventLoop& loop, const Nvml& nvml, const std::vector<std::string>& gpus);
  void stop() { meters_.clear(); }
  /// `figures` are the slicer's since the last call. Unless it runs, the busy time is unknown, and not 0.
  SliceUse take(const SliceFigures& figures);

 private:
  std::list<BusyMeter> meters_;
  /// Their mean when they were last read, and when that was.
  Seconds busy_{};
  Seconds read_at_{};
};

}  // namespace gpurota::agent
