// What follows a failure: the back-off, the hold, and the count of --retries.
#pragma once

#include <string>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// A hold that it already has stays as it is.
void hold_for_owner(Job& job, const std::string& cause);

/// After a start that failed, or a stint that ended in a fault.
void back_off(State& state, Job& job, const std::string& cause);

/// Whether a job that has failed for good, as far as its host knows, is started again all the same.
bool may_retry(const Job& job);

/// For a job that has lost its processes. Ends it if it has no retry left; `job` is then gone from memory.
bool give_up(State& state, Job& job);

}  // namespace gpurota::leader
