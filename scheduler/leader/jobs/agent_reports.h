// Taking in what agents report: recording and charging stints, freeing GPUs, and ending jobs. Any report may
// be repeated.
#pragma once

#include <string>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

void take_report(State& state, Host& host, const proto::JobReport& report);

/// The reports of a new connection. Assignments that are not settled are sent again.
void take_all_reports(State& state, Host& host, const proto::Hello& hello);

/// Nothing more will be heard of the jobs on this host. Their stints end as faults, charged as far as they
/// are known to have lasted.
void write_off_jobs(State& state, Host& host, const std::string& cause);

}  // namespace gpurota::leader
