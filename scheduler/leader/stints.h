// Sums over the stints that agents report.
#pragma once

#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// A reported duration, made safe to calculate with.
Seconds duration(double seconds);

/// The job's totals with one more stint, which follows those that have ended.
proto::GpuTime gpu_time_with(const Job& job, const proto::Stint& stint);

}  // namespace gpurota::leader
