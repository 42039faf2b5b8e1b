// The thread that answers a closing gate.
#pragma once

namespace gpurota::shim {

/// By a thread that is busy and has found the gate open: there will be work to wait for.
void note_submission();

/// Returns once the process has its slot, so the agent knows of it before it first passes the gate.
void start_watcher();

}  // namespace gpurota::shim
