#include "scheduler/policy/claim.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

namespace gpurota::policy {
namespace {

/// Levels that are closer than this tie.
constexpr double kTie = 1e-6;
/// A balance is settled over this many turns.
constexpr double kSettlingInTurns = 2;
/// Long stints are short ones in a cluster that loses nothing to switching, and cost a hundredth of their
/// length in one that loses this much. So rotation takes what the cluster can spare, at any time scale.
constexpr double kTolerableLoss = 0.0075;
constexpr double kLongestStintInCosts = 400;

double long_stint_in_costs(const Cluster& cluster) {
  const double strain = cluster.switching_loss() / kTolerableLoss;
  return std::min(kShortStintInCosts + 100 * strain * strain, kLongestStintInCosts);
}

/// A job counts by half, since it is a tie whether a GPU that is half owed goes one way or the other.
double holder_level(const Cluster& cluster, const Job& holder) {
  const Account& account = *holder.account;
  return level_of(cluster, account, account.granted.weight - account.picked - holder.weight / 2);
}

enum class Stint { kEndless, kLong, kShort };

Stint rotation_stint(const Job& job) { return job.fresh ? Stint::kShort : Stint::kLong; }

Stint stint_in_account(const Cluster& cluster, const Claim& claim, const Job& holder) {
  const Job& job = *claim.job;
  if (job.user != holder.user) {
    const double level =
        user_level_of(cluster, *holder.user, holder.user->granted.weight - holder.weight / 2);
    return claim.user_level < level - kTie ? rotation_stint(job) : Stint::kEndless;
  }
  const auto urgency = [](const Job& of) {
    return std::pair(of.spec.priority, -of.spec.deadline.value_or(kNever));
  };
  if (urgency(job) == urgency(holder)) return rotation_stint(job);
  return urgency(job) > urgency(holder) ? Stint::kShort : Stint::kEndless;
}

Stint stint_between_accounts(const Cluster& cluster, const Claim& claim, const Job& holder) {
  const Job& job = *claim.job;
  const bool ranks_higher = job.account->rank > holder.account->rank;
  if (cluster.order == Order::kFairTree) return ranks_higher ? rotation_stint(job) : Stint::kEndless;
  const double level = holder_level(cluster, holder);
  const bool surplus = level > 1 + kTie;
  if (claim.tier == Tier::kSurplus) return surplus && ranks_higher ? rotation_stint(job) : Stint::kEndless;
  // A smaller job finds room again more easily than this one could.
  if (surplus || holder.spec.gpus < job.spec.gpus) return Stint::kShort;
  return claim.level < level - kTie ? Stint::kLong : Stint::kEndless;
}

Stint stint_before(const Cluster& cluster, const Claim& claim, const Job& holder) {
  if (cluster.order == Order::kPriority) {
    return claim.job->spec.priority > holder.spec.priority ? Stint::kShort : Stint::kEndless;
  }
  return claim.job->account == holder.account ? stint_in_account(cluster, claim, holder)
                                              : stint_between_accounts(cluster, claim, holder);
}

/// A small job breaks up a large one only once the waiting in its lane has cost as much as the switch would.
Time worth_breaking_at(const Job& job, const Job& holder) {
  const double waiting =
      job.spec.gpus * (job.lane != nullptr ? static_cast<double>(job.lane->jobs.size()) : 1);
  return job.waiting_since + (holder.spec.gpus / waiting - 1) * holder.switching_cost();
}

Time by_claim(const Cluster& cluster, const Claim& claim, const Job& holder) {
  if (!claim.allocated()) return kNever;
  if (!holder.allocated || claim.tier == Tier::kDebug) return kLongAgo;
  const Stint stint = stint_before(cluster, claim, holder);
  if (stint == Stint::kEndless) return kNever;
  const double costs = stint == Stint::kLong ? claim.long_stint_in_costs : kShortStintInCosts;
  return std::max(holder.began + costs * holder.switching_cost(), worth_breaking_at(*claim.job, holder));
}

}  // namespace

double level_of(const Cluster& cluster, const Account& account, double gpus) {
  if (account.entitled <= 0) return std::numeric_limits<double>::infinity();
  return (gpus - account.balance / (kSettlingInTurns * cluster.turn().count())) / account.entitled;
}

double user_level_of(const Cluster& cluster, User& user, double gpus) {
  return gpus + kUserMemoryInTurns * cluster.average_gpus(user);
}

Tier class_tier(const Job& job) {
  if (job.spec.window <= Seconds(0) || !job.account->funded) return Tier::kUnallocated;
  return job.ranks_as_debug() ? Tier::kDebug : Tier::kOwed;
}

Claim claim_of(const Cluster& cluster, Job& job, bool at_head) {
  Claim claim{.job = &job, .tier = class_tier(job), .long_stint_in_costs = long_stint_in_costs(cluster)};
  if (claim.tier != Tier::kOwed) return claim;
  const Account& account = *job.account;
  const auto turns_since = [&](Time then) { return std::max((cluster.now - then) / cluster.turn(), 0.0); };
  // A job too large for its account's entitlement would never be owed. So waiting makes it count as smaller,
  // and at the head of the queue also makes room for it among the account's other jobs. The account pays
  // afterwards, through its balance.
  const double half = job.weight / 2;
  double gpus = account.granted.weight + half;
  double user_gpus = job.user->granted.weight + half;
  if (job.spec.gpus > 1) {
    const double waited = turns_since(job.place);
    gpus -= std::min(half, account.entitled * waited);
    user_gpus -= half * std::min(waited, 1.0);
    if (at_head)
      gpus -= std::min(gpus, account.entitled * std::min(waited, turns_since(account.head_started)));
  }
  claim.level = level_of(cluster, account, gpus);
  claim.user_level = user_level_of(cluster, *job.user, user_gpus);
  if (cluster.order != Order::kFair || claim.level > 1 + kTie) claim.tier = Tier::kSurplus;
  return claim;
}

Time unprotected_at(const Cluster& cluster, const Job& holder) {
  Time at = holder.protected_until;
  if (holder.phase == Phase::kStarting && holder.began <= cluster.now) {
    // It is late, and nobody knows by how much: guess in steps that grow.
    at += cluster.now - holder.began + std::max((cluster.now - holder.acquired) / 4, Seconds(0.01));
  }
  return std::max(at, holder.preempt_refused_until);
}

Time yields_at(const Cluster& cluster, const Claim& claim, const Job& holder) {
  return std::max(unprotected_at(cluster, holder), by_claim(cluster, claim, holder));
}

double harm_of(const Cluster& cluster, const Job& holder) {
  const double loss = holder.spec.gpus * (holder.switching_cost().count() + 1);
  if (!holder.allocated) return loss;
  // Of two that are otherwise alike, the better served goes.
  const double level = std::max(holder_level(cluster, holder), 0.0);
  return loss * ((level > 1 ? 2 : 8) + 1 / (1 + level));
}

std::string why_starts(const Claim& claim) {
  const Account& account = *claim.job->account;
  switch (claim.tier) {
    case Tier::kDebug:
      return "debug and interactive jobs go first";
    case Tier::kOwed:
      return fmt::format("{} is owed GPUs: it has {} and is entitled to {:.2f}", account.path,
                         account.granted.gpus, account.entitled);
    case Tier::kSurplus:
      return fmt::format("{} is next in line for GPUs that nobody is owed", account.path);
    case Tier::kUnallocated:
      break;
  }
  return "no allocated job can use these GPUs";
}

std::string why_yields(const Claim& claim, const Job& holder) {
  const Job& job = *claim.job;
  const JobId id = job.spec.id;
  if (!holder.allocated) return fmt::format("job {} is allocated and this job is not", id);
  if (claim.tier == Tier::kDebug)
    return fmt::format("job {} is ranked as debug and this window has ended", id);
  if (job.user == holder.user) {
    if (job.spec.priority > holder.spec.priority) return fmt::format("job {} has a higher priority", id);
    return fmt::format("it is the turn of job {}, of the same user", id);
  }
  if (job.account == holder.account)
    return fmt::format("it is the turn of {}, with job {}", job.spec.user, id);
  return fmt::format(
      "job {} has the better claim: {} has {} GPUs and is entitled to {:.2f}, {} has {} and {:.2f}", id,
      job.account->path, job.account->granted.gpus, job.account->entitled, holder.account->path,
      holder.account->granted.gpus, holder.account->entitled);
}

}  // namespace gpurota::policy
