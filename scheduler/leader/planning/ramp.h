// The ramp limit. The policy paces starts, and this paces stops.
#pragma once

#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// In GPUs a second; 0 is no limit. Cheap if nothing has changed.
void set_ramp_limit(State& state, double limit);

/// Whether the job may be given `goal` now. If not, it is steered again when its turn has come. An `urgent`
/// stop never waits, and makes the others wait longer.
bool passes_ramp(State& state, const Job& job, proto::Goal goal, bool urgent);

void tend_ramp(State& state);
/// When `tend_ramp` next has something to do.
policy::Time next_ramp_look(const State& state);

}  // namespace gpurota::leader
