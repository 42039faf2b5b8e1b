// An array as clients see it.
#pragma once

#include <string>
#include <vector>

#include "scheduler/leader/jobs/arrays.h"
#include "scheduler/leader/views/group_views.h"

namespace gpurota::leader {

/// It has no stints of its own.
proto::JobView array_view(State& state, const Array& array);

/// The first member that waits and is not held, or else the first that has not ended.
Spokesman spokesman_for(State& state, const Array& array);

/// Those of a gated member's fellows that have the places: `7_0, 7_1 and 2 more`. Empty if there are none.
std::string holders_of_places(State& state, const Job& member);

}  // namespace gpurota::leader
