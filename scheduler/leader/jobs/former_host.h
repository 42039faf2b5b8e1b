// A stored job that sets out for another host keeps its record and its local image on the old one until it
// runs. If it cannot be restored, it goes back there, so a damaged shared copy loses no work.
#pragma once

#include <string>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// Comes before a job is given GPUs of `host`. Ends its visit to any other, and takes up the one that it may
/// have left there.
void set_out_for(State& state, Job& job, const std::string& host);

/// For a job that no host has taken in. With `damaged`, it goes nowhere else until its image is shared anew.
void return_to_former_host(State& state, Job& job, bool damaged);

/// Has the former host, if there is one, delete what it has kept.
void release_former_host(State& state, Job& job);

/// Whether the report is of a record that the host has been left to keep.
bool is_kept_on(const Job& job, const Host& host, const proto::JobReport& report);

}  // namespace gpurota::leader
