// The commands of gpurota-simgpu. Each takes the words from its own name on.
#pragma once

#include "base/result.h"
#include "simgpu/wire.h"

namespace gpurota::simgpu {

/// Is one host's daemon, until a signal ends it.
Result<> serve(int argc, char** argv);

Result<> inject(int argc, char** argv);

/// `verb` is kReset or kReboot.
Result<> reset(int argc, char** argv, Verb verb);

}  // namespace gpurota::simgpu
