// The job records in the agent's state directory.
#pragma once

#include <vector>

#include "agent/host/host.h"
#include "agent/job_directory.h"
#include "agent/logic/job_logic.h"

namespace gpurota::agent {

/// Every record in the state directory, brought up to date if the host has been restarted since.
/// One that cannot be read is an error, since its job may be holding a GPU.
Result<std::vector<proto::JobRecord>> load_records(const Host& host);
JobDirectory directory_of(const Host& host, uint64_t job);
Result<> save_record(const Host& host, proto::JobRecord& job, const Now& now);
/// The record goes first, so that a crash leaves only litter, which the next load clears away.
Result<> delete_job(const JobDirectory& directory);

}  // namespace gpurota::agent
