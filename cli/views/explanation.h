// How the reason for a job's wait is shown in words.
#pragma once

#include "proto/accounts.pb.h"

namespace gpurota::cli {

/// For `why`, and for `submit --dry-run`, whose job has no id.
void print_explanation(const proto::Explanation& explanation, bool as_json);

}  // namespace gpurota::cli
