#include "scheduler/policy/search/order.h"

#include <algorithm>

namespace gpurota::policy {

Standing standing_of(const Cluster& cluster, Account& account, Tier tier, const Job* job) {
  if (cluster.order == Order::kPriority) {
    if (job == nullptr) return {tier, kLongAgo.count(), 0};
    return {tier, -static_cast<double>(job->spec.priority), job->place.count()};
  }
  switch (tier) {
    case Tier::kDebug:
    case Tier::kOwed:
      return {tier, (cluster.accounts.used(account) + account.committed) / account.entitlement,
              -account.entitlement};
    case Tier::kSurplus:
      return {tier, -account.rank, 0};
    case Tier::kUnallocated:
      break;
  }
  return {tier, account.unallocated_gpus, job != nullptr ? job->place.count() : kLongAgo.count()};
}

Place place_of(const Cluster& cluster, Job& job) {
  const Tier tier = class_tier(job);
  if (cluster.order == Order::kPriority) return {tier, 0, &job};
  User& user = *job.user;
  if (tier == Tier::kUnallocated) return {tier, user.unallocated_gpus, &job};
  return {tier, user_level_of(cluster, user, user.granted.worth), &job};
}

bool is_at_head(const Job& job) {
  return std::none_of(job.user->lanes.begin(), job.user->lanes.end(), [&](const Lane* lane) {
    return lane->shape.window > 0 && !lane->first().ranks_as_debug() && GoesBefore()(&lane->first(), &job);
  });
}

}  // namespace gpurota::policy
