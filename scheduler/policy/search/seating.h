// Room on GPUs that are shared: where a job fits beside the others, and who would have to leave.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "scheduler/policy/state/hosts.h"

namespace gpurota::policy {

/// The GPUs on which `job` fits beside all who hold them now, even those who are leaving.
GpuMask room_now(const Job& job, const Host& host);
/// The same by weight alone.
GpuMask room_for_weight(int weight, const Host& host);

/// A flag for each of a host's held seats.
using Positions = std::vector<bool>;

/// A holder that would give way, by its position among the held seats.
struct Departure {
  size_t position = 0;
  Time at{};
  double cost = 0;
};

struct SeatRequest {
  const Job& job;
  const Host& host;
  GpuMask allowed = 0;
  int gpus = 0;
  bool minds_promises = true;
  /// By position, and without those who are leaving already.
  std::vector<Departure> departures;
  /// Whether the host's CPUs and memory suffice once these victims have left. Empty if they always do.
  std::function<bool(const Positions&)> has_resources;
};

struct Seating {
  GpuMask gpus = 0;
  /// None of them could stay.
  Positions victims;
  /// The allowed GPUs of victims that have only CPUs or memory to give.
  GpuMask also_cleared = 0;
  /// When the last victim gives way.
  Time ready = kLongAgo;
  /// The harm to the victims, and a little more for a loose fit.
  double cost = 0;
};

/// The soonest seating, and among those a cheap one that opens as few free GPUs as it can.
std::optional<Seating> find_seating(const SeatRequest& request);

}  // namespace gpurota::policy
