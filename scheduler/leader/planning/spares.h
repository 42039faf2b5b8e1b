// The spares that the policy has chosen, kept across restarts, and the jobs that may take them.
#pragma once

#include <string>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

void load_spares(State& state);
/// Cheap if nothing has changed.
void set_spare_counts(State& state, const policy::SpareCounts& counts);
/// For a new policy that knows the hosts.
void restore_spares(State& state);
void take_spare_change(State& state, const policy::SpareChange& change);

/// Whether a gang that this member has left must hurry, since a spare may be waiting for it.
bool is_to_be_replaced(const State& state, const Job& job, const proto::Member& member);
/// Call as a job's GPUs come free, once its back-off is set and before the policy hears of that.
void note_lost_host(State& state, Job& job);

}  // namespace gpurota::leader
