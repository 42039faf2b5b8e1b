#include "cli/hosts/watch_limit.h"

#include "cli/interrupts.h"
#include "proto/names.h"

namespace gpurota::cli {

Result<WatchLimit> WatchLimit::from(const Arguments& arguments) {
  WatchLimit limit;
  if (const auto span = TRY(arguments.duration("--deadline"))) limit.deadline_ = monotonic_now() + *span;
  return limit;
}

Result<> WatchLimit::may_go_on() const {
  if (interrupt_count() > 0 || (deadline_ && monotonic_now() >= *deadline_)) return fail("stopped");
  return {};
}

std::string_view WatchLimit::why_stopped() {
  return interrupt_count() > 0 ? "stopped watching" : "the deadline has passed";
}

int WatchLimit::exit_code() { return interrupt_count() > 0 ? proto::kExitCancelled : kExitNotDone; }

}  // namespace gpurota::cli
