// The two steps of a repair. Each blocks, and can be taken up by the next agent.
#pragma once

#include <sys/types.h>

#include <string>

#include "agent/health/book.h"
#include "agent/health/scripts.h"
#include "agent/host/host.h"

namespace gpurota::agent::health {

struct HookOutcome {
  /// What to report.
  Result<std::string> result = std::string();
  /// The driver or its GPUs are no longer what the agent found at its start.
  bool host_changed = false;
};

/// A GPU cannot be reset while the agent or its helpers have it open. `run_hook` opens it again.
void close_driver(const Host& host);

/// Starts the hook if `fresh`, and otherwise sees to the end one that an earlier agent started.
HookOutcome run_hook(const Host& host, const proto::KeptRepair& repair, bool fresh);

/// Starts from the top. `checks` must pass too.
Result<std::string> burn_in(const Host& host, const proto::RepairOrder& order,
                            const std::vector<Check>& checks);

/// The process is the agent's user's, and was started for this order.
bool works_for(pid_t pid, const proto::RepairOrder& order);

/// The GPUs that the agent gives out, of those that `gpu` names: one, or if it is empty all.
Gpus gpus_of(const Host& host, const std::string& gpu);
/// What checks and hooks get.
Environment environment_for(const Host& host, const Gpus& gpus);

}  // namespace gpurota::agent::health
