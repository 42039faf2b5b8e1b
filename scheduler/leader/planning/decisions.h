// Carrying out what the policy decides.
#pragma once

#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// Returns when to call again.
policy::Time decide(State& state);

}  // namespace gpurota::leader
