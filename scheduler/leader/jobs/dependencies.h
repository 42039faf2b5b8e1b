// `--after`: jobs and arrays that stay out of the queue until others have completed. An id can be named only
// once it is issued, so there are no cycles.
#pragma once

#include <deque>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "scheduler/leader/state.h"
#include "scheduler/leader/views/views.h"

namespace gpurota::leader {

using JobIds = google::protobuf::RepeatedField<uint64_t>;

struct Dependencies {
  /// Each is an id that is awaited, and one that awaits it.
  std::set<std::pair<JobId, JobId>> edges;
  /// Awaited, and ended since the last look.
  std::deque<JobId> ended;
};

/// At the start, once the jobs and arrays are known.
void load_dependencies(State& state);

struct Awaited {
  /// Those that have not completed.
  JobIds ids;
  /// Why the job will never start, if one of them has already ended.
  std::string doom;
};
/// Fails if one of `after` does not exist.
Result<Awaited> look_up_dependencies(State& state, const JobIds& after);
/// Call once the job or array is recorded.
void add_dependent(State& state, JobId id, const JobIds& awaited);
/// Call when any job or array ends, with what it still awaited.
void note_end(State& state, JobId id, const JobIds& awaited);

/// For a new job that starts outside the queue: by itself, or at the word of its array or its whole.
void defer(Job& job, const JobIds& awaited);
void gate(Job& job);
void let_into_queue(State& state, Job& job);

/// Lets in or cancels whatever awaited those that have ended. False if there were none.
bool tend_dependencies(State& state);

/// Nothing unless `--after` or an array's limit keeps the job out of the queue.
std::optional<Standing> deferral_of(const State& state, const Job& job);
const JobIds& awaited_by(const State& state, const Job& job);
std::string why_awaiting(const State& state, const JobIds& awaited);
/// `4, 7_1, 9 and 12 more`.
std::string name_some(const State& state, const JobIds& ids);

}  // namespace gpurota::leader
