// The shim's life in a process: asleep until the first CUDA call, and asleep again in a forked child.
#pragma once

#include "shim/threads.h"

namespace gpurota::shim {

/// The calling thread's record. The first call maps the control page and starts the watcher.
/// Null if there is no gate to obey.
Thread* join_gate();

/// Around cuInit, which opens the driver's files.
void initialisation_begins();
void initialisation_ended(bool succeeded);

}  // namespace gpurota::shim
