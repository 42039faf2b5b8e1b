// Jobs that were submitted as groups. The *whole* is a job that never holds GPUs: it stands in line for its
// replicas until they have started together, and ends once they all have. Each replica is an ordinary job,
// with one of the ids that follow the whole's.
#pragma once

#include <vector>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

inline bool is_whole(const Job& job) { return !job.replicas().empty(); }
inline JobId replica_id(const Job& whole, int position) { return whole.id() + 1 + position; }

/// Null unless `job` is a replica whose whole has not ended. A restored ledger may have only the replica.
const Job* whole_of(const State& state, const Job& job);
/// It is a replica that may start only with the others.
bool awaits_others(const State& state, const Job& job);
/// Those that have not ended; none unless `job` is a whole.
std::vector<Job*> live_replicas(State& state, const Job& job);

/// Adds what the policy must know of a whole or a replica.
void add_group_terms(const State& state, const Job& job, policy::JobSpec& spec);
/// Call before any of the plan is carried out, so that each replica that starts can be told of all others.
void note_replica_starts(State& state, const policy::Plan& plan);
/// Tells a replica who it is and where the others are. Any job loses such variables that it has inherited.
void add_replica_environment(const State& state, const Job& job, proto::JobSpec& spec);
/// Call before a job is removed from the policy.
void note_replica_end(State& state, const Job& job);

/// Passes a cancel on to the replicas, ends the wholes that have none left, and answers those who wait for
/// a whole to be suspended. Looks only at what has changed.
void tend_groups(State& state);

}  // namespace gpurota::leader
