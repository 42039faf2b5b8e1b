#include "scheduler/leader/planning/moves.h"

#include <algorithm>
#include <utility>

#include "scheduler/leader/jobs/destinations.h"
#include "scheduler/leader/jobs/goals.h"
#include "scheduler/leader/jobs/idleness.h"
#include "scheduler/leader/planning/policy_updates.h"

namespace gpurota::leader {
namespace {

constexpr Seconds kLookEvery{1};
constexpr size_t kSearchesPerLook = 16;
/// A job that is being moved reserves nothing, so many could set out for the same free GPU.
constexpr size_t kMostMovesAtOnce = 4;
/// Busy hosts never show room to a job that is tied to another. So one that has waited this many moves' time,
/// and at least this long, is stored anyway, and then competes for all of them.
constexpr double kLongWaitInMoves = 20;
constexpr Seconds kLongWait{60};
constexpr Seconds kMoveRetry{300};

bool waits_parked(const Job& job) {
  return job.on_host() && !job.has_holding() && job.state() == proto::STATE_PARKED && !is_held(job) &&
         !is_idle(job) && !job.cancelled() && !is_deferred(job);
}

void follow_hosts(State& state) {
  state.destinations.clear();
  for (const auto& [id, job] : state.jobs) {
    if (job.has_holding()) {
      tell_mobility(state, job);
    } else if (portable_image(job) != nullptr || job.gang()) {
      tell_suspension(state, job);
      state.policy_has_news = true;
    } else if (waits_parked(job)) {
      state.parked.insert(id);
    }
  }
}

/// False if the job need not be looked at again until it or some host changes.
bool look_at(State& state, Job& job) {
  const auto hosts = waits_parked(job) ? destinations_once_stored(state, job) : nullptr;
  if (!hosts) return false;
  if (!job.settled() || !state.reachable(job) || state.now < Seconds(job.leave_retry_at()) ||
      state.moving.size() >= kMostMovesAtOnce)
    return true;
  const Seconds cost = moving_cost(job);
  // An interactive job was idle for most of that time, and to store it stops its prompt.
  const bool interactive = job.spec().job_class() == proto::CLASS_INTERACTIVE;
  const Seconds waited = interactive ? Seconds(0) : state.now - Seconds(job.released_at());
  if (waited < std::max(kLongWait, kLongWaitInMoves * cost) &&
      !state.policy->gains_by_moving(job.id(), *hosts, cost, state.now))
    return true;
  job.set_leave_retry_at((state.now + kMoveRetry).count());
  state.moving.insert(job.id());
  assign(state, job, proto::GOAL_STORE, "stored so that it can go on from any host");
  return true;
}

}  // namespace

void tend_moves(State& state) {
  if (std::exchange(state.hosts_have_changed, false)) follow_hosts(state);
  if (state.parked.empty() || state.now < state.next_move_look) return;
  state.next_move_look = state.now + kLookEvery;
  std::erase_if(state.moving, [&](JobId id) {
    const auto job = state.jobs.find(id);
    return job == state.jobs.end() || job->second.settled() || !state.reachable(job->second) ||
           job->second.assignment().goal() != proto::GOAL_STORE;
  });
  for (size_t left = std::min(kSearchesPerLook, state.parked.size()); left > 0; --left) {
    auto next = state.parked.upper_bound(state.last_looked_at);
    if (next == state.parked.end()) next = state.parked.begin();
    state.last_looked_at = *next;
    const auto job = state.jobs.find(*next);
    if (job == state.jobs.end() || !look_at(state, job->second)) state.parked.erase(next);
  }
}

}  // namespace gpurota::leader
