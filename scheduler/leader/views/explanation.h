// Why a job stands as it does, and how the accounts stand.
#pragma once

#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// What `gpurota why` says.
Result<proto::Explanation> explanation_of(State& state, JobId id);
/// The same for a job that is not submitted, or the line that would refuse it.
Result<proto::Explanation> preview_of(State& state, const proto::User& caller, const proto::Submit& request);

proto::ShareTree share_tree(State& state);

}  // namespace gpurota::leader
