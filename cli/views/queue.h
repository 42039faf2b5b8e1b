// The table that `queue` prints.
#pragma once

#include <vector>

#include "proto/client.pb.h"

namespace gpurota::cli {

/// A row for each job, but one for an array's members that have never run and wait for the same reason.
void print_queue(const std::vector<proto::JobView>& jobs);

}  // namespace gpurota::cli
