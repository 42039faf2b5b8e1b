// Asks the host's agent to make a job of a process that gpurota did not start.
#pragma once

namespace gpurota::shim {

/// Whether the process is in a job, or there is an agent that might adopt it.
bool may_be_gated();

/// For cuInit. Waits until the process has been given GPUs, or is to go on without gpurota; false if it has
/// been refused. The answer holds for the life of the process.
bool seek_adoption();

}  // namespace gpurota::shim
