// Carries out the steps that the job logic chooses.
#pragma once

#include "agent/host/host.h"
#include "agent/job_directory.h"
#include "agent/logic/job_logic.h"

namespace gpurota::agent {

Now read_clocks();

/// Does `job.step()`, and blocks until it is over. Steps of different jobs may run at the same time.
Outcome run_step(const Host& host, const JobDirectory& directory, const proto::JobRecord& job);

/// What a job whose processes have ended has left behind: its exit code, and when it wrote that.
Outcome read_remains(const JobDirectory& directory);

}  // namespace gpurota::agent
