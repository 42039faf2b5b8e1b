// When a parked job is stored, so that it can go on from another host.
#pragma once

#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// Follows changes in what hosts are like, and has parked jobs stored where moving them pays.
void tend_moves(State& state);

}  // namespace gpurota::leader
