// How each GPU is faring. It follows HostInfo in nvidiactl, where the daemon writes it and the libraries
// read.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/nvidia/nvml_abi.h"
#include "simgpu/wire.h"

namespace gpurota::simgpu {

inline constexpr unsigned kLinks = 4;

enum class Trouble : uint32_t {
  kXid,
  kEcc,
  kRowRemap,
  kRowRemapFailure,
  kLink,
  kThrottling,
  kLost,
  kLinkAsleep,
  kLinkDown,
  kLinkLossy,
  kSilent,
  kImex,
  kUnmetered
};
inline constexpr std::string_view kTroubleNames[] = {
    "xid",        "ecc",  "row-remap",     "row-remap-failure", "nvlink",
    "throttling", "lost", "nvlink-asleep", "nvlink-down",       "nvlink-lossy",
    "silent",     "imex", "unmetered"};

enum class LinkCondition : uint8_t { kWell, kAsleep, kDown, kLossy };

enum class Reporting : uint8_t {
  kFull,
  /// NVML lists its processes, without their memory.
  kUnmetered,
  /// NVML gives a handle for it, and fails every call with that.
  kSilent,
};

struct GpuHealth {
  /// Contexts from before this Unix time are ruined.
  double ruined_at = 0;
  /// So are those from before this time, if they are the victim's.
  double faulted_at = 0;
  uint64_t victim = 0;
  /// Since when link 0 has been getting worse, or 0.
  double link_failing_since = 0;
  uint32_t uncorrected_errors = 0;
  nvml::nvmlDeviceGpuRecoveryAction_t recovery = nvml::NVML_GPU_RECOVERY_ACTION_NONE;
  /// It gives out no memory, and so takes no context.
  bool broken = false;
  bool lost = false;
  bool remap_pending = false;
  bool remap_failed = false;
  bool throttled = false;
  /// No reset or reboot helps.
  bool permanent = false;
  /// Of link 0.
  LinkCondition link = LinkCondition::kWell;
  Reporting reporting = Reporting::kFull;
};

struct ControlFile {
  HostInfo host;
  GpuHealth health[kMaxGpus];
};

}  // namespace gpurota::simgpu
