// Arrays. Each member is an ordinary job, with one of the ids that follow the array's. The array itself is no
// job: it lets its members into the queue, keeps their environment, and ends with the last of them.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "proto/array_record.pb.h"
#include "scheduler/leader/state.h"

namespace gpurota::leader {

using Array = proto::ArrayEntry;

struct Arrays {
  /// Those that have not ended.
  std::map<JobId, Array> live;
  /// To be written at the next flush.
  std::set<JobId> changed;
};

inline JobId member_id(const Array& array, size_t position) { return array.id() + 1 + position; }

/// At the start, once the jobs are known.
void load_arrays(State& state);
/// Call before its members are added. The environment is taken from its spec.
void add_array(State& state, Array array);

/// It may have ended long ago.
std::optional<Array> find_array(State& state, JobId id);
/// Null unless `job` is a member of an array that has not ended. A restored ledger may have only the member.
const Array* array_of(const State& state, const Job& job);
/// Those that have not ended, by rising index.
std::vector<Job*> live_members(State& state, const Array& array);

/// Gives a member its environment and its index. Any job loses such variables that it has inherited.
void add_array_environment(State& state, const Job& job, proto::JobSpec& spec);

/// For an array that has not ended. After these two it may be gone from memory.
void cancel_array(State& state, JobId id, const std::string& reason);
void note_member_end(State& state, const Job& job);

/// Lets members into the queue, and answers those who wait for an array to be suspended. Looks only at what
/// has changed.
void tend_arrays(State& state);
void save_arrays(State& state);

}  // namespace gpurota::leader
