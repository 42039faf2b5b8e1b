// What the agent decides about an interactive job, after `plan` and as purely: when it is parked as idle, and
// when it wants its GPUs again.
#pragma once

#include <optional>

#include "agent/logic/job_logic.h"

namespace gpurota::agent {

/// Its processes run on while it is parked.
bool is_interactive(const proto::JobRecord& job);
/// Parked with nothing under way, and so running on its CPUs alone.
bool is_at_rest(const proto::JobRecord& job);

/// What has been seen of the job.
struct GpuUseSeen {
  /// In a stint: for how long it has made no CUDA call and run no kernel.
  Seconds quiet{};
  /// While it is parked: whether a CUDA call is waiting. Absent if that cannot be told just now.
  std::optional<bool> call_waits;
  /// Its obstacles were last looked for long ago.
  bool inspection_due = false;
};

/// Sets `status.idle`, and `step` if none is set and there is something to do.
void plan_idleness(proto::JobRecord& job, const GpuUseSeen& seen, const Facts& facts);

}  // namespace gpurota::agent
