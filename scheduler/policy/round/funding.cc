#include "scheduler/policy/round/funding.h"

#include <fmt/core.h>

#include <algorithm>

namespace gpurota::policy {
namespace {

constexpr Seconds kSoonestReview{0.05};

/// A job changes at most once a window, or an account that hovers at its cap would flip it without end.
void reclassify_holders(Cluster& cluster, Account& account, Plan& plan) {
  for (Job* job : account.holders) {
    const bool allocated =
        job->allocated ? account.chargeable : account.funded && job->spec.window > Seconds(0);
    if (allocated == job->allocated || job->phase != Phase::kRunning) continue;
    if (allocated && is_on_spare(*job)) continue;
    const Time at = std::max(job->protected_until, job->reclassified + job->spec.window);
    if (at > cluster.now) {
      plan.next = std::min(plan.next, at);
      continue;
    }
    cluster.reclassify(*job, allocated);
    plan.decisions.push_back(
        {.kind = Decision::Kind::kReclassify,
         .job = job->spec.id,
         .allocated = allocated,
         .reason = fmt::format("{} is {}", account.path, allocated ? "funded again" : "no longer funded")});
  }
}

/// Before this, the account can cross no cap upwards. It comes back under one as old usage slides out of
/// the lookback, which is looked for a few times a turn.
Time next_review(const Cluster& cluster, Account& account) {
  Seconds wait = kNever;
  for (Account* level = &account; level != nullptr; level = level->parent) {
    if (!level->cap) continue;
    const double left = *level->cap - cluster.accounts.used(*level);
    if (left > 0 && level->used.rate() > 0) wait = std::min(wait, Seconds(left / level->used.rate()));
    if (left <= level->committed)
      wait = std::min({wait, cluster.turn() / 8, cluster.accounts.budgets().lookback / 64});
  }
  return cluster.now + std::max(wait, kSoonestReview);
}

}  // namespace

void review_funding(Cluster& cluster, Plan& plan) {
  for (Account* account : cluster.accounts.all()) {
    if (account->demand.gpus == 0) continue;
    if (cluster.accounts.has_caps()) {
      const bool was_funded = account->funded;
      cluster.accounts.check_funding(*account);
      if (account->funded != was_funded) Cluster::wake(*account);
      plan.next = std::min(plan.next, next_review(cluster, *account));
    }
    if ((!account->chargeable && account->charged.gpus > 0) ||
        (account->funded && account->demoted_gpus > 0)) {
      reclassify_holders(cluster, *account, plan);
    }
  }
}

}  // namespace gpurota::policy
