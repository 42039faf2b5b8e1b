// Interactive jobs: the leader keeps one out of the queue for as long as its host says that it is idle.
#pragma once

#include <string>

#include "base/result.h"
#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// For admission, before the other defaults are filled in.
Result<> admit_interaction(proto::JobSpec& spec);

/// It is suspended, and asks for no GPUs.
bool is_idle(const Job& job);
std::string why_idle(const Job& job);

/// After the job's state has been taken from the report.
void take_idleness(State& state, Job& job, const proto::JobReport& report);

/// For `resume`: the job waits for GPUs until it has run again, whatever its host says.
void wake(Job& job);

}  // namespace gpurota::leader
