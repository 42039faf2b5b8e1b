// The part of `Cluster` for jobs that have GPUs, from the promise of them to their release.
#include <algorithm>
#include <utility>

#include "scheduler/policy/state/cluster.h"

namespace gpurota::policy {

void Cluster::count_quick(Job& job) {
  const bool stays = job.phase == Phase::kStarting || job.phase == Phase::kRunning;
  const bool quick = stays && job.spec.gpus == 1 && !job.spec.is_tenant() &&
                     (job.protected_until <= now || job.spec.window <= Seconds(0)) && !is_on_spare(job);
  const int change = static_cast<int>(quick) - static_cast<int>(std::exchange(job.quick, quick));
  quick_jobs += change;
  if (job.spec.window <= Seconds(0)) quick_unallocated_jobs += change;
}

void Cluster::count_granted(const Job& job, int sign) const {
  if (!job.allocated) return;
  average_gpus(*job.user);
  job.user->granted.add(job, sign);
  job.account->granted.add(job, sign);
}

void Cluster::count_holder(Job& job, int sign) {
  Account& account = *job.account;
  if (job.allocated) {
    account.charged.add(job, sign);
    accounts.charge(account, sign * job.worth, now);
  } else {
    add_gpus(account.unallocated_gpus, sign * job.spec.size());
    add_gpus(job.user->unallocated_gpus, sign * job.spec.size());
    if (job.spec.window > Seconds(0)) add_gpus(account.demoted_gpus, sign * job.spec.size());
  }
  if (job.spec.is_tenant()) tenants += sign;
  if (job.phase != Phase::kStopping) count_granted(job, sign);
  count_demand(job, sign);
  count_debug(job, sign);
}

void Cluster::set_protection(Job& job, Time until) {
  if (windows_.erase({job.protected_until, job.spec.id}) > 0) accounts.commit(job, -1);
  job.protected_until = until;
  if (job.allocated && until > now) {
    windows_.emplace(until, job.spec.id);
    accounts.commit(job, 1);
  }
  count_quick(job);
}

void Cluster::promise(Job& job, const Seats& seats, bool allocated) {
  withdraw(job);
  job.phase = Phase::kHandover;
  job.seats = seats;
  job.allocated = allocated;
  job.worth = worth_of(seats, accounts.budgets());
  for (const Seat& seat : seats) seat.host->promised.add(seat);
  handovers[job.spec.id] = &job;
  count_waiting(job, 1);
  count_granted(job, 1);
  count_debug(job, 1);
  set_protection(job, now + job.window_ahead());
}

void Cluster::start(Job& job, const Seats& seats, bool allocated, Time acquired) {
  Seats taken = seats;
  withdraw(job);
  set_suspension(job, std::nullopt);
  set_replaces(job, false);
  job.phase = Phase::kStarting;
  job.seats = std::move(taken);
  job.allocated = allocated;
  job.worth = worth_of(job.seats, accounts.budgets());
  job.acquired = acquired;
  job.reclassified = acquired;
  job.began = job.fresh ? now : now + job.spec.resume_cost;
  job.preempt_refused_until = kLongAgo;
  for (const Seat& seat : job.seats) seat.host->held.add(seat);
  job.account->holders.push_back(&job);
  count_holder(job, 1);
  set_protection(job, allocated ? job.began + job.window_ahead() : job.began);
}

void Cluster::begin(Job& job, Time at) {
  job.phase = Phase::kRunning;
  job.began = at;
  // The whole window, since a job may outlive its time limit by its grace period.
  set_protection(job, job.allocated ? at + job.spec.window : at);
}

void Cluster::stop(Job& job, bool moving) {
  count_granted(job, -1);
  job.phase = Phase::kStopping;
  count_quick(job);
  job.moving = moving;
  moving_jobs += moving ? 1 : 0;
  switching_gpu_seconds_ += job.spec.size() * job.switching_cost().count();
}

void Cluster::keep_running(Job& job) {
  job.phase = Phase::kRunning;
  moving_jobs -= std::exchange(job.moving, false) ? 1 : 0;
  count_granted(job, 1);
  count_quick(job);
  break_promises(job);
}

void Cluster::break_promises(const Job& holder) {
  for (const Seat& seat : holder.seats) {
    for (const Seat& promised : Seats(seat.host->promised.seats)) {
      if ((promised.gpus & seat.gpus) == 0) continue;
      drop_seats(*promised.job);
    }
  }
}

void Cluster::release(Job& job) {
  set_protection(job, kLongAgo);
  count_holder(job, -1);
  std::erase(job.account->holders, &job);
  for (const Seat& seat : job.seats) {
    seat.host->held.remove(job);
    if (seat.host->room() != 0 || seat.host->reserved.gpus != 0) note_freed(*seat.host);
  }
  job.seats.clear();
  if (job.phase != Phase::kStarting) {
    job.ran += now - job.began;
    job.fresh = false;
  }
  job.waiting_since = now;
  // A job that has run for long lets new ones pass for as long; one that is only being moved keeps its place.
  if (order != Order::kPriority && !job.moving)
    job.place = now + std::min(job.ran, accounts.budgets().lookback);
  moving_jobs -= std::exchange(job.moving, false) ? 1 : 0;
  job.phase = Phase::kHeld;
  count_quick(job);
}

void Cluster::reclassify(Job& job, bool allocated) {
  count_holder(job, -1);
  job.allocated = allocated;
  job.reclassified = now;
  count_holder(job, 1);
  if (!allocated) wake_all_if_cheap();
}

}  // namespace gpurota::policy
