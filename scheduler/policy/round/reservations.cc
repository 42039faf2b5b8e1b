#include "scheduler/policy/round/reservations.h"

#include <algorithm>

#include "scheduler/policy/search/placement.h"

namespace gpurota::policy {
namespace {

/// Reservations cover no more of the cluster than this, unless there is only one.
constexpr double kMostReserved = 0.5;

/// Tenants are many and a reservation closes a whole GPU, so only one that is stuck gets one.
bool is_stuck(const Cluster& cluster, const Claim& claim) {
  const Job& job = *claim.job;
  if (cluster.now - job.waiting_since < cluster.turn()) return false;
  return claim.tier == Tier::kDebug ||
         (claim.at_head && cluster.now - job.user->head_started >= cluster.turn());
}

bool comes_free_in_pieces(const Job& job, const Offer& offer) {
  const auto is_tenant = [](const Job* victim) { return victim->spec.is_tenant(); };
  return job.spec.gpus > 1 || job.asks_by_size() ||
         std::any_of(offer.victims.begin(), offer.victims.end(), is_tenant);
}

/// A plain job of one GPU needs none unless tenants are in its way: the first GPU to come free goes to the
/// best claim anyway.
bool needs_reservation(const Cluster& cluster, const Claim& claim) {
  const Job& job = *claim.job;
  if (!claim.allocated()) return false;
  if (claim.starving) return true;
  if (!may_be_crowded_out(cluster, job) && !job.asks_by_size()) return false;
  if (job.spec.is_tenant() && !is_stuck(cluster, claim)) return false;
  return claim.tier != Tier::kSurplus || job.fresh || cluster.order != Order::kFair;
}

bool is_anothers_turn(const Cluster& cluster, const Job& job) {
  const auto [until, next] = cluster.next_to_reserve;
  return until > cluster.now && next != job.spec.id;
}

bool has_room(const Cluster& cluster, const Job& job) {
  if (job.user->reservations > 0) return false;
  return cluster.reserved_gpus == 0 ||
         cluster.reserved_gpus + job.spec.gpus <= kMostReserved * cluster.hosts.gpus();
}

void renew(Cluster& cluster, const Claim& claim, Seconds look_interval) {
  Job& job = *claim.job;
  const std::optional<Offer> offer = best_offer(cluster, claim, Reach::kLater);
  // One that has come due and still cannot be met was overtaken by a refusal or a slow start.
  const bool overdue = job.reserved_for <= cluster.now;
  // Moving it wakes other jobs, so a slight gain is not worth that.
  if (offer && (overdue || offer->ready + look_interval < job.reserved_for)) {
    cluster.reserve(job, offer->seats, offer->ready);
  } else if (overdue) {
    cluster.drop_seats(job);
  }
}

}  // namespace

bool review_reservation(Cluster& cluster, const Claim& claim, Seconds look_interval) {
  Job& job = *claim.job;
  if (job.has_reservation()) {
    renew(cluster, claim, look_interval);
    return true;
  }
  if (!needs_reservation(cluster, claim) || is_anothers_turn(cluster, job)) return false;
  const bool room = has_room(cluster, job);
  if (const auto offer = room ? best_offer(cluster, claim, Reach::kLater) : std::nullopt) {
    if (!claim.starving && !comes_free_in_pieces(job, *offer)) return true;
    cluster.reserve(job, offer->seats, offer->ready);
    if (cluster.next_to_reserve.second == job.spec.id) cluster.next_to_reserve.first = kLongAgo;
  } else if (claim.starving && cluster.reserved_gpus > 0 && best_offer(cluster, claim, Reach::kBound)) {
    // Others' reservations could overlap for ever, so they are let run out.
    cluster.next_to_reserve = {cluster.now + 2 * look_interval, job.spec.id};
  }
  return room || claim.starving;
}

}  // namespace gpurota::policy
