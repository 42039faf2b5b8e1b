// What one host can give to a job: which of its GPUs, at whose expense, and from when.
#pragma once

#include <forward_list>
#include <optional>

#include "scheduler/policy/search/headroom.h"
#include "scheduler/policy/search/placement.h"
#include "scheduler/policy/search/seating.h"

namespace gpurota::policy {

/// A search for one placement, as far as it has come.
struct Search {
  const Cluster& cluster;
  const Claim& claim;
  const Reach reach;
  /// See `Job::picked_in`.
  const uint64_t id;
  const bool leaves_free = leaves_free_gpus(cluster, claim);
  /// The part that is being seated, if the job has parts; and the job whose shape is being fitted.
  Job* part = nullptr;
  const Job* fitted = claim.job;
  /// By host: what earlier parts have.
  Seats taken;
  Offer offer;
  /// See `Found`.
  Time next_yield = kNever;
  /// What each `HostOffer::many_victims` points to.
  std::forward_list<Positions> victim_lists;
};

/// What one host can give. Its victims are the bits of `victims`, as positions in the host's held seats.
struct HostOffer {
  Host* host = nullptr;
  GpuMask gpus = 0;
  uint64_t victims = 0;
  Time ready{};
  double cost = 0;
  /// In place of `victims` where GPUs are shared, since a host can then have thousands of seats.
  const Positions* many_victims = nullptr;

  [[nodiscard]] bool has_victim(size_t position) const {
    return many_victims != nullptr ? (*many_victims)[position] : (victims >> position & 1) != 0;
  }
};

/// The best way to have `gpus` GPUs of `host`, beside what the search has taken already. Brings its
/// `next_yield` forward.
std::optional<HostOffer> offer_on(Search& search, Host& host, int gpus);

/// Whether the CPUs and memory of `seat` are there beside what its host's jobs and parked jobs have now.
bool has_resources(const Seat& seat);

/// The GPUs of `host` that suit `job` and that it may take now without delaying a reservation.
GpuMask open_gpus(const Cluster& cluster, const Claim& claim, const Host& host);

}  // namespace gpurota::policy
