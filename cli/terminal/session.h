// Joins the user's terminal to a job's, for as long as the job lives or until the user detaches.
#pragma once

#include <cstdint>

#include "base/result.h"

namespace gpurota::cli {

enum class Joining {
  /// The user has just submitted the job. All of its output is shown, Ctrl-C cancels it until it starts, and
  /// the end of piped input is typed as Ctrl-D.
  kSubmitted,
  /// Recent output is replayed, a stored job is woken, and the end of piped input detaches.
  kAttached,
};

/// Returns the job's exit code, or 0 after a detach.
Result<int> join_terminal(uint64_t job, Joining joining);

}  // namespace gpurota::cli
