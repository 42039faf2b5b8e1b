// While the job has co-tenants: bounds the work that the process has queued, so that a turn can end promptly,
// and says when it has none, so that a turn can end early. A job that is alone never comes here.
#pragma once

#include "shim/lane.h"

namespace gpurota::shim {

struct Submission {
  /// Never the null stream. Null if it is not known, and then the work is only waited for when the turn ends.
  cuda::CUstream stream = nullptr;
  Likeness likeness;
  /// For `admit` to set.
  Lane* lane = nullptr;
  bool wakes_idle_thread = false;
};

/// Returns 0, and then `end_submission` must follow the call; or else how long to wait before asking again.
Nanoseconds admit(Submission& submission);
void end_submission(const Submission& submission, bool succeeded);

/// Once `capture_is_open`: returns when no call that would invalidate the capture is under way.
void await_event_calls();

/// Around a call that may destroy a context, and with it the events.
void suspend_pacing();
void resume_pacing();

void end_pacing();
void forget_pacing_after_fork();

}  // namespace gpurota::shim
