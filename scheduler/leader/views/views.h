// Jobs as clients see them.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// A job that may have ended long ago, or the line that says that there is none.
Result<Job> find_job(State& state, JobId id);

/// The accounts whose jobs would be allocated if they started now. It may lag a second behind a cap or a
/// grant's end, since asking the policy costs too much to do at every submission.
const std::set<std::string>& funded_accounts(State& state);

/// `unknown` while it holds GPUs on a host that cannot be reached.
proto::JobState shown_state(const State& state, const Job& job);

/// Where the leader knows better than the policy how a job stands.
struct Standing {
  std::string stage;
  std::string reason;
};
std::optional<Standing> standing_of(const State& state, const Job& job);

/// With its last stint only.
proto::JobView brief_view(const State& state, const Job& job, const std::set<std::string>& funded);
/// The same, with the replicas of a whole.
proto::JobView listed_view(State& state, const Job& job);
proto::JobView full_view(State& state, const Job& job);

/// The full view of a job or an array, which may have ended long ago.
Result<proto::JobView> view_of(State& state, JobId id);

}  // namespace gpurota::leader
