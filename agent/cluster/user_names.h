#pragma once

#include "proto/job.pb.h"

namespace gpurota::agent {

/// Adds the names of the user and its groups. The look-ups can wait for a directory server, so this is never
/// called on the loop's thread.
proto::User with_names(proto::User user);

}  // namespace gpurota::agent
