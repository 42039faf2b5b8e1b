// One process that NVML lists: who it is, and whether it may be ended.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

#include "base/process.h"
#include "proto/host.pb.h"

namespace gpurota::agent {

struct Outsider {
  proto::Outsider report;
  /// With the pid, this names the process.
  uint64_t start_ticks = 0;
  /// When it was told to end, on the monotonic clock.
  std::optional<Seconds> denied_at;
};

/// Empty if the process has ended, or is one of the driver's own programs or of the agent's.
std::optional<Outsider> identify_outsider(const std::string& gpu, pid_t pid);

bool holds_driver_file(pid_t pid, const std::string& device_directory);

/// A handle on the very process that was identified, if it holds a file of the driver's. An agent in a PID
/// namespace may be given pids that mean other processes there, and those hold none.
Result<Process> open_outsider(const Outsider& outsider, const std::string& device_directory);

/// `pid 7 (python) of u1 on GPU-...`
std::string describe(const proto::Outsider& outsider);

}  // namespace gpurota::agent
