#include "scheduler/policy/search/claim.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "scheduler/policy/search/headroom.h"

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
/// A job that has not run yet waits for only this part of a long stint.
constexpr double kNewJobsPart = 1.0 / 16;
/// Between accounts whose levels are this far apart, even a short stint is long enough.
constexpr double kUrgentGap = 2;
/// A difference in levels that is more than the noise of whole jobs.
constexpr double kClearlyBehind = 0.25;
/// See `Claim::starving`. It must pay for several stints, or many users could outvote their account's
/// balance.
constexpr double kStarvingInTurns = 16;
constexpr double kStarvingInStints = 4;
/// How many times better served than a lender a borrower may be, over the lookback.
constexpr double kMostServedBorrower = 2;

double long_stint_in_costs(const Cluster& cluster) {
  const double strain = cluster.switching_loss() / kTolerableLoss;
  return std::min(kShortStintInCosts + 100 * strain * strain, kLongestStintInCosts);
}

/// A job counts by half, since it is a tie whether a GPU that is half owed goes one way or the other.
double counted_gpus(const Job& holder) {
  return holder.account->granted.worth - holder.account->picked - holder.worth / 2;
}

double holder_level(const Cluster& cluster, const Job& holder) {
  return level_of(cluster, *holder.account, counted_gpus(holder));
}

/// What the account's balance alone adds to its level.
double debt_level(const Cluster& cluster, const Account& account) {
  return level_of(cluster, account, account.savings);
}

/// Each of these gives the stint, in its own switching costs, that `holder` gets before it yields to `claim`.
constexpr double kEndless = std::numeric_limits<double>::infinity();

double rotation_stint(const Claim& claim) {
  return claim.job->fresh ? std::max(kShortStintInCosts, claim.long_stint_in_costs * kNewJobsPart)
                          : claim.long_stint_in_costs;
}

double stint_in_account(const Cluster& cluster, const Claim& claim, const Job& holder) {
  const Job& job = *claim.job;
  if (job.user != holder.user) {
    const double level = user_level_of(cluster, *holder.user, holder.user->granted.worth - holder.worth / 2);
    return claim.user_level < level - kTie ? rotation_stint(claim) : kEndless;
  }
  if (job.urgency() == holder.urgency()) return rotation_stint(claim);
  return job.urgency() > holder.urgency() ? kShortStintInCosts : kEndless;
}

/// A new job of one GPU may borrow from a larger one, though not from a gang, so that a burst need not queue.
/// The lender must have the demand to be repaid. A standing backlog, debt or heavy use ends the borrowing.
bool may_borrow(const Cluster& cluster, const Claim& claim, const Job& holder) {
  const Job& job = *claim.job;
  const Account& borrower = *job.account;
  const Account& lender = *holder.account;
  if (!job.fresh || job.spec.gpus > 1 || holder.spec.gpus == 1 || holder.seats.size() > 1 ||
      cluster.now - job.waiting_since > cluster.turn())
    return false;
  if (lender.demand.worth <= lender.entitled || borrower.served >= kMostServedBorrower * lender.served)
    return false;
  // By balance alone: the borrower is not in debt by its whole entitlement, nor the lender owed all it has.
  return debt_level(cluster, borrower) <= 1 &&
         level_of(cluster, lender, lender.savings + counted_gpus(holder)) > 0;
}

double stint_between_accounts(const Cluster& cluster, const Claim& claim, const Job& holder) {
  const Job& job = *claim.job;
  const bool ranks_higher = job.account->rank > holder.account->rank;
  if (cluster.order == Order::kFairTree) return ranks_higher ? rotation_stint(claim) : kEndless;
  const double level = holder_level(cluster, holder);
  // An account that is short now and has no backlog to speak of cannot make up for waiting later.
  const bool pressing = job.fresh && job.account->granted.worth < job.account->entitled &&
                        job.account->demand.worth <= 2 * job.account->entitled;
  const double usual = pressing ? kShortStintInCosts : rotation_stint(claim);
  if (claim.starving || may_borrow(cluster, claim, holder)) return usual;
  if (claim.tier == Tier::kSurplus)
    return level > 1 + kTie && ranks_higher ? rotation_stint(claim) : kEndless;
  // An account that asks for less than its entitlement could never be repaid, so only a small job of its
  // goes, which finds room again.
  const bool modest = holder.account->demand.worth <= holder.account->entitled;
  if (modest && holder.spec.size() >= std::max(job.spec.size(), 2.0)) return kEndless;
  // A smaller job finds room again more easily than this one could, unless its account is further behind.
  const bool clears_host =
      claim.owed_now && holder.spec.size() < job.spec.size() &&
      debt_level(cluster, *holder.account) > debt_level(cluster, *job.account) - kClearlyBehind;
  if (claim.level >= level - kTie && !clears_host) return kEndless;
  // The further apart the accounts are, the more a switch is worth.
  const double gap = std::max(level - claim.plain_level, 0.0);
  return std::max(kShortStintInCosts, usual * (1 - gap / kUrgentGap));
}

double stint_before(const Cluster& cluster, const Claim& claim, const Job& holder) {
  if (cluster.order == Order::kPriority) {
    return claim.job->spec.priority > holder.spec.priority ? kShortStintInCosts : kEndless;
  }
  return claim.job->account == holder.account ? stint_in_account(cluster, claim, holder)
                                              : stint_between_accounts(cluster, claim, holder);
}

/// Unless it is owed, a job breaks up a larger gang only once the waiting in its lane has cost as much as
/// the switch would.
Time worth_breaking_at(const Claim& claim, const Job& holder) {
  const Job& job = *claim.job;
  if (claim.owed_now || holder.seats.size() == 1) return kLongAgo;
  const double waiting =
      job.spec.gpus * (job.lane != nullptr ? static_cast<double>(job.lane->jobs.size()) : 1);
  return job.waiting_since + (holder.spec.gpus / waiting - 1) * holder.switching_cost();
}

Time by_claim(const Cluster& cluster, const Claim& claim, const Job& holder) {
  if (holder.spec.whole != 0 && holder.spec.whole == claim.job->spec.whole) return kNever;
  if (claim.job->spec.replaces && !holder.allocated && is_on_spare(holder)) return kLongAgo;
  if (!claim.allocated() || leaves_holder(cluster, claim, holder)) return kNever;
  if (!holder.allocated || claim.tier == Tier::kDebug) return kLongAgo;
  const double costs = stint_before(cluster, claim, holder);
  if (costs == kEndless) return kNever;
  return std::max(holder.began + costs * holder.switching_cost(), worth_breaking_at(claim, holder));
}

}  // namespace

double level_of(const Cluster& cluster, const Account& account, double gpus) {
  if (account.entitled <= 0) return std::numeric_limits<double>::infinity();
  return (gpus - account.savings - account.balance / (kSettlingInTurns * cluster.turn().count())) /
         account.entitled;
}

double user_level_of(const Cluster& cluster, User& user, double gpus) {
  return gpus + kUserMemoryInTurns * cluster.average_gpus(user);
}

Tier class_tier(const Job& job) {
  if (job.spec.window <= Seconds(0) || !job.account->funded) return Tier::kUnallocated;
  return job.ranks_as_debug() ? Tier::kDebug : Tier::kOwed;
}

Claim claim_of(const Cluster& cluster, Job& job, bool at_head) {
  Claim claim{.job = &job,
              .tier = class_tier(job),
              .at_head = at_head,
              .long_stint_in_costs = long_stint_in_costs(cluster)};
  if (claim.tier != Tier::kOwed) return claim;
  const Account& account = *job.account;
  const auto turns_since = [&](Time then) { return std::max((cluster.now - then) / cluster.turn(), 0.0); };
  // A job too large for its account's entitlement would never be owed. So waiting makes it count as smaller,
  // and at the head of its user's queue, or for a new gang, also makes room for it among the account's other
  // jobs. The account pays afterwards, through its balance.
  const double half = job.worth / 2;
  double gpus = account.granted.worth + half;
  double user_gpus = job.user->granted.worth + half;
  claim.plain_level = level_of(cluster, account, gpus);
  // A job that has had a turn gains credit more slowly while stints must be long.
  const double pace = job.fresh ? 1 : kShortStintInCosts / claim.long_stint_in_costs;
  const double waited = pace * turns_since(job.place);
  if (may_be_crowded_out(cluster, job)) {
    gpus -= std::min(half, account.entitled * waited);
    user_gpus -= half * std::min(waited, 1.0);
  }
  double room = 0;
  if (job.fresh && job.spec.gpus > cluster.hosts.largest()) room = std::min(gpus, account.entitled * waited);
  if (at_head) {
    const double stuck = std::min(waited, pace * turns_since(job.user->head_started));
    const double own = account.entitled / std::max(account.waiting_users, 1) * stuck;
    room = std::max(room, own);
    user_gpus -= own;
    claim.starving =
        stuck > kStarvingInTurns && own * cluster.turn() > kStarvingInStints * job.worth * job.short_stint();
  }
  gpus -= room;
  claim.owed_now = level_of(cluster, account, gpus + account.savings) <= 1 + kTie;
  claim.level = level_of(cluster, account, gpus);
  claim.user_level = user_level_of(cluster, *job.user, user_gpus);
  if (cluster.order != Order::kFair || (claim.level > 1 + kTie && !claim.starving))
    claim.tier = Tier::kSurplus;
  return claim;
}

bool may_be_owed(const Cluster& cluster, const Account& account) {
  const double most_credit =
      account.entitled * std::max((cluster.now - account.earliest_place) / cluster.turn(), 0.0);
  const bool may_starve = most_credit > kStarvingInTurns * account.entitled;
  return cluster.order == Order::kFair &&
         (may_starve || level_of(cluster, account, account.granted.worth - most_credit) <= 1 + kTie);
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
                         account.granted.gpus, account.entitled_gpus);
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
  if (!holder.allocated && job.spec.replaces)
    return fmt::format("job {} needs these GPUs in place of some that failed", id);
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
      job.account->path, job.account->granted.gpus, job.account->entitled_gpus, holder.account->path,
      holder.account->granted.gpus, holder.account->entitled_gpus);
}

}  // namespace gpurota::policy
