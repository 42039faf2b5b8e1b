// Goodput as text, the same for a job, the cluster and a replay.
#pragma once

#include <string>

#include "scheduler/json/goodput.h"

namespace gpurota::cli {

/// `92.10%; lost to queueing 5.00%, faults 2.90%; 1 interruption`. Empty if no time has been counted.
std::string describe_goodput(const policy::Goodput& goodput);

}  // namespace gpurota::cli
