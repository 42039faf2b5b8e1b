// The order in which waiting jobs are considered: between accounts, and inside one.
#pragma once

#include <tuple>
#include <vector>

#include "scheduler/policy/search/claim.h"

namespace gpurota::policy {

/// Needs the accounts ranked if the tier is `kSurplus`. Leaving out `job` gives
/// a standing no worse than any of the account's jobs has.
Standing standing_of(const Cluster& cluster, Account& account, Tier tier, const Job* job);

/// A job's place inside its account.
struct Place {
  Tier tier;
  double user_level;
  Job* job;

  bool operator<(const Place& other) const {
    if (tier != other.tier) return tier < other.tier;
    if (user_level != other.user_level) return user_level < other.user_level;
    return GoesBefore()(job, other.job);
  }
};
Place place_of(const Cluster& cluster, Job& job);

/// Whether `job` goes before all of its user's other waiting batch jobs that have a window.
bool is_at_head(const Job& job);

/// A debug job waits while its user has another on GPUs.
inline bool waits_for_own_debug_job(const Job& job) {
  return job.spec.job_class == JobClass::kDebug && job.user->person->debug_jobs > 0;
}

}  // namespace gpurota::policy
