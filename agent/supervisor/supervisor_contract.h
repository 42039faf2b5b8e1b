// How a supervisor is started: `gpurota-supervisor JOB_DIRECTORY`, with these descriptors.
#pragma once

namespace gpurota::agent {

constexpr int kSupervisorLock = 3;
constexpr int kSupervisorListener = 4;

}  // namespace gpurota::agent
