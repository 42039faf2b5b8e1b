// Where a job could run: on which GPUs, at whose expense, and from when.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "scheduler/policy/search/claim.h"

namespace gpurota::policy {

enum class Reach {
  /// Only room that is free, for a start at once.
  kFree,
  /// Also those of jobs that are leaving or that must give way now.
  kNow,
  /// Also those of jobs that must give way later, but none that are reserved for others.
  kLater,
  /// The same as if every job gave way at the end of its window and nothing were reserved or promised.
  kBound,
};

/// A whole placement.
struct Offer {
  Seats seats;
  /// Each once.
  std::vector<Job*> victims;
  /// When the last of them gives way: now or later.
  Time ready{};
  /// The harm to the victims, and a little more for a loose fit.
  double cost = 0;
};

struct Found {
  std::optional<Offer> offer;
  /// With `kNow`: the next moment at which a job on those hosts comes to give way.
  Time next_yield = kNever;
};

/// The soonest placement on `hosts`, and among those the one that does the least harm and fits most tightly.
Found find_placement(Cluster& cluster, const Claim& claim, Reach reach, std::span<Host* const> hosts);
/// The same among all hosts.
std::optional<Offer> best_offer(Cluster& cluster, const Claim& claim, Reach reach);

}  // namespace gpurota::policy
