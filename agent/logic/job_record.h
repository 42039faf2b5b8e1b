// The questions about a job's record, and the changes to it, that planning and finishing a step share.
#pragma once

#include <string>

#include "agent/logic/job_logic.h"

namespace gpurota::agent {

/// Running or paused.
bool in_stint(const proto::JobRecord& job);
/// It is one of several hosts' parts of a job, and so can be neither parked nor stored.
bool is_gang(const proto::JobRecord& job);
/// Without the device filter, its environment and so its images name its GPUs by UUID.
bool names_its_gpus(const proto::JobRecord& job);
bool holds(const proto::JobRecord& job, const std::string& gpu);
/// Stored, and not on its way back.
bool waits_in_image(const proto::JobRecord& job);
/// Its supervisor carries out the step under way.
bool is_with_supervisor(const proto::JobRecord& job);
/// Its assignment has yet to be answered.
bool is_unsettled(const proto::JobRecord& job);
/// How long it could run in its open stint; 0 if there is none.
Seconds stint_time(const proto::JobRecord& job, const Now& now);
/// Null if nothing is known to rule out `rung`.
const proto::Obstacle* obstacle_to(const proto::JobRecord& job, proto::JobState rung);
/// Its CUDA processes would have to change GPUs to take up the grant that it holds.
bool must_move(const proto::JobRecord& job);

/// The percent of each of its GPUs that a sharing job takes; 0 for one that has them to itself.
unsigned weight_of(const proto::JobSpec& spec);

/// The grace period that it asks for, before any limit.
Seconds grace_of(const proto::JobSpec& spec);
/// What an image of a job that was parked so needs, if it is made on `host`.
proto::ImageNeeds needs_of(const proto::ParkedState& parked, const proto::HostInfo& host);
proto::Moment moment_of(const Now& now);

/// Sets a step that answers no assignment.
void set_unasked_step(proto::JobRecord& job, proto::Step step);

void settle(proto::JobRecord& job, uint64_t revision);

struct Refusing {
  /// Completes "job 41 cannot be ...".
  std::string_view what;
  std::string why;
  Seconds retry_after{};
  bool needs_owner = false;
  bool wrong_host = false;
};

/// Settles `revision` with a refusal, which ends by saying how the job stands.
void refuse(proto::JobRecord& job, uint64_t revision, const Facts& facts, const Refusing& refusing);

}  // namespace gpurota::agent
