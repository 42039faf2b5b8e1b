#include "scheduler/policy/state/cluster.h"

#include <algorithm>
#include <cmath>

namespace gpurota::policy {
namespace {

constexpr Seconds kSwitchingMemory{86400};

}  // namespace

Cluster::Cluster(const Budgets& budgets, Time start, Order claim_order)
    : order(claim_order), now(start), accounts(budgets, start), turn_(budgets.lookback / 64) {}

void Cluster::advance(Time to) {
  if (to > now) {
    if (accounts.advance(to)) wake_all();
    switching_gpu_seconds_ *= std::exp((now - to) / kSwitchingMemory);
    now = to;
  }
  while (!windows_.empty() && windows_.begin()->first <= now) {
    Job& job = *find(windows_.begin()->second);
    accounts.commit(job, -1);
    count_quick(job);
    windows_.erase(windows_.begin());
  }
  while (!holds_.empty() && holds_.begin()->first <= now) {
    Job& job = *find(holds_.begin()->second);
    withdraw(job);
    job.waiting_since = now;
    enqueue(job);
  }
}

Time Cluster::next_timer() const {
  return std::min(accounts.next_change(), holds_.empty() ? kNever : holds_.begin()->first);
}

void Cluster::set_budgets(const Budgets& budgets) {
  const bool same_rates = budgets.charge_rates == accounts.budgets().charge_rates;
  accounts.set_budgets(budgets);
  wake_all();
  if (same_rates) return;
  hosts.set_rates(budgets);
  accounts.set_capacity(hosts.worth(), hosts.gpus());
  // A stint keeps the rate at which it started.
  for (Account* account : accounts.all()) {
    for (const Lane* lane : account->lanes) {
      for (Job* job : lane->jobs) {
        count_demand(*job, -1);
        job->worth = expected_worth(job->spec);
        count_demand(*job, 1);
      }
    }
  }
}

void Cluster::set_host(Host& host, const HostSpec& spec, bool known) {
  const bool relabelled = host.spec.labels != spec.labels;
  hosts.update(host, spec, known, accounts.budgets());
  accounts.set_capacity(hosts.worth(), hosts.gpus());
  for (const SeatList* list : {&host.promised, &host.reserved}) {
    for (const Seat& seat : Seats(list->seats)) {
      if ((seat.gpus & ~(host.usable & host.with_memory(seat.job->spec.gpu_memory))) == 0 &&
          seat.resources.fit_in(host.resources()) && !(relabelled && seat.job->same != 0))
        continue;
      drop_seats(*seat.job);
    }
  }
  note_freed(host);
  wake_all_if_cheap();
}

void Cluster::set_spare(Host& host, bool spare) {
  hosts.set_spare(host, spare);
  accounts.set_capacity(hosts.worth(), hosts.gpus());
  for (const Seat& seat : host.held.seats) count_quick(*seat.job);
  for (const Seat& seat : spare ? host.reserved.seats : Seats()) {
    drop_seats(*seat.job);
  }
  note_freed(host);
  wake_all_if_cheap();
}

void Cluster::set_replaces(Job& job, bool replaces) {
  job.spec.replaces = replaces;
  if (replaces) {
    replacements[job.spec.id] = &job;
  } else {
    replacements.erase(job.spec.id);
  }
}

Job* Cluster::find(JobId id) {
  const auto found = jobs_.find(id);
  return found == jobs_.end() ? nullptr : &found->second;
}

double Cluster::expected_worth(const JobSpec& spec) const {
  const Budgets& budgets = accounts.budgets();
  if (budgets.charge_rates.empty()) return spec.size();
  if (!spec.gpu_type.empty()) return spec.size() * budgets.charge_rate(spec.gpu_type);
  return hosts.gpus() > 0 ? spec.size() * hosts.worth() / hosts.gpus() : spec.size();
}

Job Cluster::describe(const JobSpec& spec, const JobPast& past) {
  Job job;
  job.spec = spec;
  job.spec.gpus = std::max(spec.gpus, 1);
  job.spec.weight = std::clamp(spec.weight, 1, kWholeGpu);
  if (spec.is_tenant()) job.spec.may_span_hosts = job.spec.may_move = false;
  job.account = &accounts.named(spec.account);
  job.user = &accounts.user(*job.account, spec.user);
  job.worth = expected_worth(job.spec);
  job.ran = past.ran;
  job.fresh = past.ran == Seconds(0);
  job.waiting_since = std::min(past.last_released.value_or(spec.submitted), now);
  job.gpu_type = hosts.type_id(spec.gpu_type);
  job.same = hosts.same_id(spec);
  if (!spec.required_host.empty()) job.bound_to = &hosts.named(spec.required_host);
  job.place = order == Order::kPriority ? spec.submitted : job.waiting_since + job.ran;
  return job;
}

void Cluster::add(const JobSpec& spec, const JobPast& past) {
  if (jobs_.contains(spec.id)) return;
  Job& job = jobs_.emplace(spec.id, describe(spec, past)).first->second;
  if (spec.job_class != JobClass::kBatch) last_debug_job = now;
  count_turn(job, 1);
  set_replaces(job, spec.replaces);
  enqueue(job);
}

void Cluster::remove(Job& job) {
  if (job.holds_gpus()) {
    release(job);
  } else {
    withdraw(job);
  }
  set_suspension(job, std::nullopt);
  count_turn(job, -1);
  set_replaces(job, false);
  const JobId id = job.spec.id;
  jobs_.erase(id);
}

/// The turn is a geometric mean, so that one job with a very long window does not set it for all.
void Cluster::count_turn(const Job& job, int sign) {
  if (job.spec.window <= Seconds(0)) return;
  stints_ += sign;
  log_stints_ = stints_ == 0 ? 0 : log_stints_ + sign * std::log(job.short_stint().count());
  if (stints_ > 0) turn_ = Seconds(std::exp(log_stints_ / stints_));
}

double Cluster::switching_loss() const {
  return switching_gpu_seconds_ / (std::max(hosts.gpus(), 1) * kSwitchingMemory.count());
}

double Cluster::average_gpus(User& user) const {
  if (user.averaged_at < now) {
    const double kept = std::exp((user.averaged_at - now) / (kUserMemoryInTurns * turn_));
    user.average = kept * user.average + (1 - kept) * user.granted.worth;
    user.averaged_at = now;
  }
  return user.average;
}

void Cluster::set_switching_cost(Job& job, Seconds suspend_cost, Seconds resume_cost) {
  count_turn(job, -1);
  job.spec.suspend_cost = suspend_cost;
  job.spec.resume_cost = resume_cost;
  count_turn(job, 1);
}

}  // namespace gpurota::policy
