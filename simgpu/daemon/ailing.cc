#include "simgpu/daemon/ailing.h"

#include "base/ranges.h"

namespace gpurota::simgpu {
namespace {

using namespace nvml;

void break_down(GpuHealth& gpu, nvmlDeviceGpuRecoveryAction_t recovery, double now) {
  gpu.ruined_at = now;
  gpu.broken = true;
  if (gpu.recovery != NVML_GPU_RECOVERY_ACTION_NODE_REBOOT) gpu.recovery = recovery;
}

void fall_off_bus(GpuHealth& gpu, double now) {
  break_down(gpu, NVML_GPU_RECOVERY_ACTION_NODE_REBOOT, now);
  gpu.lost = true;
}

void suffer_xid(GpuHealth& gpu, int xid, uint64_t victim, double now) {
  if (contains({48, 94, 95}, xid)) ++gpu.uncorrected_errors;
  if (contains({8, 11, 13, 25, 31, 32, 69, 94}, xid)) {
    gpu.victim = victim;
    gpu.faulted_at = now;
  } else if (xid == 79) {
    fall_off_bus(gpu, now);
  } else if (contains({46, 48, 62, 64, 74, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158}, xid) ||
             (xid >= 144 && xid <= 150)) {
    break_down(gpu, NVML_GPU_RECOVERY_ACTION_GPU_RESET, now);
  }
}

}  // namespace

void afflict(GpuHealth& gpu, Trouble trouble, int xid, uint64_t victim, double now) {
  switch (trouble) {
    case Trouble::kXid:
      return suffer_xid(gpu, xid, victim, now);
    case Trouble::kEcc:
      break_down(gpu, gpu.recovery, now);
      ++gpu.uncorrected_errors;
      return;
    case Trouble::kRowRemap:
      gpu.remap_pending = true;
      return;
    case Trouble::kRowRemapFailure:
      gpu.remap_failed = true;
      return;
    case Trouble::kLink:
      gpu.link_failing_since = now;
      return;
    case Trouble::kThrottling:
      gpu.throttled = true;
      return;
    case Trouble::kLost:
      return fall_off_bus(gpu, now);
    case Trouble::kLinkAsleep:
      gpu.link = LinkCondition::kAsleep;
      return;
    case Trouble::kLinkDown:
      gpu.link = LinkCondition::kDown;
      return;
    case Trouble::kLinkLossy:
      gpu.link = LinkCondition::kLossy;
      return;
    case Trouble::kSilent:
      gpu.reporting = Reporting::kSilent;
      return;
    case Trouble::kUnmetered:
      gpu.reporting = Reporting::kUnmetered;
      return;
    case Trouble::kImex:
      if (gpu.recovery == NVML_GPU_RECOVERY_ACTION_NONE)
        gpu.recovery = static_cast<nvmlDeviceGpuRecoveryAction_t>(kRecoverImexDomain);
      return;
  }
}

void cure(GpuHealth& gpu, Cure cure) {
  if (cure != Cure::kReplacement && gpu.permanent) return;
  // A context that was ruined stays so.
  gpu = {.ruined_at = gpu.ruined_at,
         .faulted_at = gpu.faulted_at,
         .victim = gpu.victim,
         .remap_failed = gpu.remap_failed && cure != Cure::kReplacement};
}

}  // namespace gpurota::simgpu
