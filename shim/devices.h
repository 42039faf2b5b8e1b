// A forked child cannot use its parent's CUDA, yet inherits the driver's files, which CRIU cannot dump.
#pragma once

namespace gpurota::shim {

/// Works out the paths of the device files. Call it before the first fork that matters.
void prepare_devices();

/// Puts /dev/null in place of the driver's descriptors, and zeros in place of its mappings, so that whatever
/// the driver does with them later reaches nothing of the program's. Async-signal-safe.
void drop_devices();

}  // namespace gpurota::shim
