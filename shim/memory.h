// The calls that take, give back or describe GPU memory, in a job that has a limit.
#pragma once

#include "shim/architecture.h"
#include "shim/driver.h"
#include "shim/entry_points.h"

namespace gpurota::shim {

/// Makes the call, whatever its kind, unless that would take the job over its limit. `stream` is the call's
/// own.
int call_within_limit(Kind kind, void* function, const Arguments& arguments, cuda::CUstream stream);

void forget_memory_after_fork();

}  // namespace gpurota::shim
