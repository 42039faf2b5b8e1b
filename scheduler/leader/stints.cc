#include "scheduler/leader/stints.h"

#include <algorithm>
#include <cmath>

namespace gpurota::leader {

Seconds duration(double seconds) {
  constexpr double kLongest = 1e10;
  return Seconds(std::isfinite(seconds) ? std::clamp(seconds, 0.0, kLongest) : 0);
}

proto::GpuTime gpu_time_with(const Job& job, const proto::Stint& stint) {
  proto::GpuTime time = job.gpu_time();
  time.set_held_s(time.held_s() + duration(stint.held_s()).count());
  time.set_sliced_s(time.sliced_s() + duration(stint.sliced_s()).count());
  if (stint.has_busy_s()) time.set_busy_s(time.busy_s() + duration(stint.busy_s()).count());
  if (stint.has_first_kernel_s() && !time.has_first_kernel_s()) {
    time.set_first_kernel_s(job.ended_stints_ran_s() + duration(stint.first_kernel_s()).count());
  }
  return time;
}

}  // namespace gpurota::leader
