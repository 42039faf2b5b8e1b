// A job has a copy of the mounts that its host had when it started, and CRIU can put back only those that
// the host still has.
#pragma once

#include <sys/types.h>

#include "base/result.h"
#include "proto/checkpoint.pb.h"

namespace gpurota::ckpt {

/// Before a dump: takes out of the job's namespace the unused mounts that are gone from the host, or are of
/// a kind that comes and goes, and lists the rest in `manifest`. Only for a process with one thread.
Result<> settle_mounts(pid_t init, proto::ImageManifest& manifest);

/// Before a restore: names the first mount point that is no longer there.
Result<> check_mounts(const proto::ImageManifest& manifest);

}  // namespace gpurota::ckpt
