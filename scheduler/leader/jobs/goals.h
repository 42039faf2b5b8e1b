// Telling agents what each job should be doing, and telling clients when it is.
#pragma once

#include <optional>
#include <string>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// The job's latest assignment as it is sent, but with this goal.
proto::Assignment whole_assignment(State& state, const Job& job, proto::Goal goal);
/// Sends the job's latest assignment, if its host can be reached.
void send_assignment(State& state, const Job& job);
/// Gives the job a new goal under a new revision.
void assign(State& state, Job& job, proto::Goal goal, const std::string& reason, bool cuts_window = false);
/// Whether an assignment that frees the job's GPUs for a drain is under way. A yield would only undo it.
bool is_evacuating(const Job& job);

/// Call after any change to what is wanted of a job or to how it stands. Assigns the goal that comes first,
/// and answers those who waited for a suspension.
void steer(State& state, Job& job);

/// Whether the job is suspended at least as deeply as `goal` asks.
bool has_reached(const Job& job, proto::Goal goal);
/// Refuses the requests that wait for the latest assignment, apart from those that asked for less and have
/// it.
void refuse_waiters(State& state, const Job& job, const std::string& why);

/// Answers those who wait for the checkpoint that the agent has just settled, or that a store has made.
void settle_checkpoint(State& state, Job& job);

/// Has the host delete its record of a job that is pending or has ended.
void leave_host(State& state, Job& job);
/// Has the host, now or when it is back, drop all that it has of the job. The job keeps its shared images.
void discard(State& state, Job& job);
/// The same, but the host is not told. The caller must assign a goal next.
void detach(State& state, Job& job);

/// After these two, `job` may be gone from memory.
void cancel_job(State& state, Job& job, const std::string& reason);
void end_job(State& state, Job& job, proto::JobState end, std::optional<int> exit_code);

}  // namespace gpurota::leader
