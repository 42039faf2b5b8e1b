#pragma once

#include "agent/host/host.h"

namespace gpurota::agent {

/// Adds the host's labels to its `info`, and how its GPUs are wired.
void describe_topology(Host& host);

}  // namespace gpurota::agent
