// The questions about a job's record, and the changes to it, that planning and finishing a step share.
#pragma once

#include <string>

#include "agent/logic/job_logic.h"

namespace gpurota::agent {

/// Running or paused.
bool in_stint(const proto::JobRecord& job);
/// It is one of several hosts' parts of a job, and so can be neither parked nor stored.
bool is_gang(const proto::JobRecord& job);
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

proto::Moment moment_of(const Now& now);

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
