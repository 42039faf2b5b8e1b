// Tries everything that a rung needs. The agent uses only what has worked here, and `doctor` shows the rest.
#pragma once

#include "agent/host/host.h"
#include "proto/host.pb.h"

namespace gpurota::agent {

/// Takes a moment: it launches, dumps and restores a small job. Makes the agent's cgroup where it can.
proto::Diagnosis diagnose(const Host& host);

}  // namespace gpurota::agent
