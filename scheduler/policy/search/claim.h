// Who has the better claim: a waiting job's standing, and when a running job must give way to it.
#pragma once

#include <string>

#include "scheduler/policy/state/cluster.h"

namespace gpurota::policy {

struct Claim {
  Job* job = nullptr;
  Tier tier = Tier::kUnallocated;
  /// See `level_of`.
  double level = 0;
  /// The same with no credit for its waiting.
  double plain_level = 0;
  /// It would be owed even if its account had no savings.
  bool owed_now = false;
  bool at_head = false;
  /// It has been at the head of its user's queue for many turns, and for so long that its user's part of the
  /// entitlement has paid for several stints. No balance stands in its way then.
  bool starving = false;
  double user_level = 0;
  /// The stint, in switching costs, that a job gets before it makes way for one that has had a turn already.
  double long_stint_in_costs = 0;

  [[nodiscard]] bool allocated() const { return tier != Tier::kUnallocated; }
  /// A job that is suspended on a host must not be stranded because that has since become a spare.
  [[nodiscard]] bool may_use_spares() const {
    return !allocated() || job->spec.replaces || (job->suspension && job->bound_to != nullptr);
  }
};

/// How well `account` would be served with `gpus`, where 1 is its entitlement. Its savings count for it,
/// and its balance as if that were to be settled over the next turns.
double level_of(const Cluster& cluster, const Account& account, double gpus);
/// The same among the users of one account, in GPUs.
double user_level_of(const Cluster& cluster, User& user, double gpus);

/// The tier that `job` has whatever its account's level: `kOwed` stands for `kSurplus` too.
Tier class_tier(const Job& job);
/// `at_head` says that none of its user's jobs goes before it.
Claim claim_of(const Cluster& cluster, Job& job, bool at_head);

/// False if none of the account's waiting jobs can be owed. Quicker than asking each.
bool may_be_owed(const Cluster& cluster, const Account& account);

/// Whether smaller jobs could keep taking the room that `job` needs, piece by piece.
inline bool may_be_crowded_out(const Cluster& cluster, const Job& job) {
  return job.spec.gpus > 1 || cluster.tenants > 0;
}

/// When `holder` is no longer protected, at the earliest. Later than now until it has begun.
Time unprotected_at(const Cluster& cluster, const Job& holder);
/// When `holder` must give way to `claim` if the accounts stand as they do now. Maybe `kNever`. Needs the
/// accounts ranked.
Time yields_at(const Cluster& cluster, const Claim& claim, const Job& holder);
/// What preempting `holder` loses, in GPU-seconds, weighted by how good its own claim is.
double harm_of(const Cluster& cluster, const Job& holder);

/// Sentences for decisions.
std::string why_starts(const Claim& claim);
std::string why_yields(const Claim& claim, const Job& holder);

}  // namespace gpurota::policy
