// Which of a host's GPUs are best connected to each other.
#pragma once

#include "scheduler/policy/state/hosts.h"

namespace gpurota::policy {

/// `wanted` of `among`, or all if they are fewer: those best connected to each other and to `chosen`. Of sets
/// that tie, the one that parts the fewest well-connected GPUs from each other.
GpuMask nearest(const Host& host, GpuMask chosen, GpuMask among, int wanted);

/// From 0, if every two of `gpus` are as near as any on the host, towards 1.
double remoteness(const Host& host, GpuMask gpus);

/// The highest nearness between two of the host's GPUs, or 0 if all are equally near.
uint32_t best_nearness(const HostSpec& host);

}  // namespace gpurota::policy
