// Recording, charging and summing the stints that agents report.
#pragma once

#include <string>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// News that is later than this has the policy built again from the ledger.
inline constexpr Seconds kLate{1};

/// A reported duration, made safe to calculate with.
Seconds duration(double seconds);

/// The job gave up its GPUs, and has yet to end.
inline bool is_switch(proto::EndedBy rung) {
  return rung == proto::ENDED_BY_PARK || rung == proto::ENDED_BY_STORE || rung == proto::ENDED_BY_REQUEUE;
}

/// The job's totals with one more stint, which follows those that have ended.
proto::GpuTime gpu_time_with(const Job& job, const proto::Stint& stint);

/// Whether the stint of the job's latest grant has ended and is in the ledger.
bool stint_is_recorded(const Job& job);
void take_stints(State& state, Job& job, const proto::JobReport& report);
/// For a stint whose end will never be reported: it is charged as far as it is known to have lasted.
void abandon_stint(State& state, Job& job, const std::string& reason);

}  // namespace gpurota::leader
