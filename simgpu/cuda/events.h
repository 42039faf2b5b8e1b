// Events, which mark a point in a stream or in a capture.
#pragma once

#include "simgpu/cuda/driver.h"

namespace gpurota::simgpu {

/// Ends the events of a context that is being destroyed.
void forget_events(const Context& context);

}  // namespace gpurota::simgpu
