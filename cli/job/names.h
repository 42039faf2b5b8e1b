// What users call a job: its id, or the name of a replica or of an array's member.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cli/command.h"
#include "proto/arrays.h"

namespace gpurota::cli {

/// The id that `kJobArgument` names. The leader is asked for that of a replica (`7.decode.1`, or `7.decode`
/// if the group has only one) or of an array's member (`7_3`).
Result<uint64_t> named_job(const Arguments& arguments);
Result<uint64_t> named_job(std::string_view name);
/// The same for a name that may stand for several members: `7_[0-9]`.
Result<std::vector<uint64_t>> named_jobs(std::string_view name);

/// Its id, or for a replica or a member its name.
std::string label_of(const proto::JobView& job);

/// For a column or a message: without the ranges that do not fit.
std::string some_of(const proto::IndexRanges& ranges);

}  // namespace gpurota::cli
