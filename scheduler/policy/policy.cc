#include "scheduler/policy/policy.h"

#include <algorithm>
#include <cmath>

#include "scheduler/policy/explain.h"
#include "scheduler/policy/levels.h"
#include "scheduler/policy/line.h"
#include "scheduler/policy/round/round.h"
#include "scheduler/policy/search/moves.h"
#include "scheduler/policy/search/parts.h"
#include "scheduler/policy/search/seating.h"
#include "scheduler/policy/state/cluster.h"

namespace gpurota::policy {

struct Policy::State : Cluster {
  using Cluster::Cluster;

  Cluster& at(Time time) {
    advance(time);
    return *this;
  }

  Job* job_at(JobId id, Time time) { return at(time).find(id); }

  /// Changes what a job's place in the queue depends on.
  template <class Change>
  void change(Job& job, const Change& change) {
    if (job.holds_gpus()) return change();
    withdraw(job);
    change();
    enqueue(job);
  }

  /// Counts past GPU time in the user's average as if it had been seen passing.
  void remember(User& user, double worth, Time from, Time to) const {
    const auto kept = [&](Time then) {
      return std::exp((std::min(then, now) - now) / (kUserMemoryInTurns * turn()));
    };
    user.average = average_gpus(user) + worth * std::max(kept(to) - kept(from), 0.0);
  }
};

Policy::Policy(const Budgets& budgets, Time now, Order order)
    : state_(std::make_unique<State>(budgets, now, order)) {}
Policy::Policy(Policy&&) noexcept = default;
Policy& Policy::operator=(Policy&&) noexcept = default;
Policy::~Policy() = default;

void Policy::set_budgets(const Budgets& budgets, Time now) { state_->at(now).set_budgets(budgets); }

void Policy::set_host(const HostSpec& host, Time now) {
  Host& known = state_->at(now).hosts.named(host.name);
  if (!known.known || known.spec != host) state_->set_host(known, host, true);
}

void Policy::remove_host(const std::string& name, Time now) {
  Host* host = state_->at(now).hosts.find(name);
  if (host == nullptr) return;
  state_->set_host(*host, HostSpec(host->spec), false);
  while (!host->held.seats.empty()) released(host->held.seats.back().job->spec.id, now);
}

void Policy::set_spares(const SpareCounts& counts, Time now) { state_->at(now).spare_counts = counts; }

void Policy::set_ramp(double gpus_per_second, Time now) {
  state_->at(now).ramp.set_rate(gpus_per_second, state_->now);
}

void Policy::add_job(const JobSpec& job, Time now, const JobPast& past) { state_->at(now).add(job, past); }

void Policy::remove_job(JobId id, Time now) {
  if (Job* job = state_->job_at(id, now)) state_->remove(*job);
}

void Policy::set_switching_cost(JobId id, Seconds suspend_cost, Seconds resume_cost, Time now) {
  if (Job* job = state_->job_at(id, now)) state_->set_switching_cost(*job, suspend_cost, resume_cost);
}

void Policy::set_may_move(JobId id, bool may_move, Time now) {
  if (Job* job = state_->job_at(id, now)) job->spec.may_move = may_move && !job->spec.is_tenant();
}

void Policy::set_replaces(JobId id, bool replaces, Time now) {
  Job* job = state_->job_at(id, now);
  if (job == nullptr || job->spec.replaces == replaces) return;
  state_->change(*job, [&] { state_->set_replaces(*job, replaces); });
}

void Policy::set_same_value(JobId id, const std::string& value, Time now) {
  Job* job = state_->job_at(id, now);
  if (job == nullptr || job->spec.same_value == value) return;
  state_->change(*job, [&] {
    job->spec.same_value = value;
    job->same = state_->hosts.same_id(job->spec);
  });
}

void Policy::began(JobId id, Time now) {
  Job* job = state_->job_at(id, now);
  if (job != nullptr && job->phase == Phase::kStarting) state_->begin(*job, state_->now);
}

void Policy::released(JobId id, Time now, const std::optional<Suspension>& suspension) {
  Job* job = state_->job_at(id, now);
  if (job == nullptr || !job->holds_gpus()) return;
  state_->release(*job);
  state_->set_suspension(*job, suspension);
  state_->enqueue(*job);
}

void Policy::refused(JobId id, Time retry_at, Time now) {
  Job* job = state_->job_at(id, now);
  if (job == nullptr) return;
  if (job->phase == Phase::kStopping) {
    job->preempt_refused_until = retry_at;
    state_->keep_running(*job);
  } else if (std::exchange(job->being_stored, false)) {
    job->store_refused_until = retry_at;
    Cluster::wake(*job->account);
  }
}

void Policy::set_suspension(JobId id, const std::optional<Suspension>& suspension, Time now) {
  Job* job = state_->job_at(id, now);
  if (job == nullptr || job->holds_gpus()) return;
  // Being stored where it was parked changes nothing about the GPUs that are held or reserved for it.
  const bool same_ties = job->suspension && suspension && job->suspension->former == suspension->former &&
                         job->suspension->same_gpus == suspension->same_gpus;
  const HostSet* hosts = suspension ? suspension->hosts.get() : nullptr;
  // Nor does being able to go elsewhere, for the GPUs that are being freed for it.
  const bool keeps_seats = hosts == job->hosts || (job->phase == Phase::kHandover && hosts != nullptr &&
                                                   job->seats[0].host->is_among(*hosts));
  if (same_ties && keeps_seats && !job->seats.empty()) {
    state_->set_suspension(*job, suspension);
    Cluster::wake(*job->account);
  } else {
    state_->change(*job, [&] { state_->set_suspension(*job, suspension); });
  }
}

void Policy::hold(JobId id, Time until, Time now) {
  Job* job = state_->job_at(id, now);
  if (job == nullptr) return;
  const bool ends = until <= state_->now;
  if (ends && job->held_until <= state_->now) return;
  state_->change(*job, [&] {
    job->held_until = until;
    if (!ends) return;
    job->waiting_since = state_->now;
    if (job->spec.job_class == JobClass::kInteractive) job->fresh = true;
  });
}

Plan Policy::decide(Time now) { return run_round(state_->at(now)); }

std::optional<Explanation> Policy::explain(JobId id, Time now) {
  Job* job = state_->job_at(id, now);
  return job != nullptr ? std::optional(explain_job(*state_, *job)) : std::nullopt;
}

Explanation Policy::preview(const JobSpec& spec, Time now) {
  // Describing a job registers the host and the GPU type that it names, which a mistyped one should not.
  if (const auto why = impossible(spec)) return {.stage = Stage::kImpossible, .reason = *why};
  JobSpec last = spec;
  last.id = std::numeric_limits<JobId>::max();
  last.submitted = state_->at(now).now;
  Job job = state_->describe(last, {});
  return explain_job(*state_, job);
}

std::optional<std::string> Policy::impossible(const JobSpec& job) const {
  return state_->hosts.impossible(job);
}

std::optional<std::string> Policy::impossible(const JobSpec& whole, const std::vector<JobSpec>& parts) const {
  return impossible_together(*state_, whole, parts);
}

bool Policy::gains_by_moving(JobId id, const HostSet& hosts, Seconds cost, Time now) {
  Job* job = state_->job_at(id, now);
  return job != nullptr && starts_sooner_elsewhere(*state_, *job, hosts, cost);
}

Line Policy::line(size_t most, Time now) { return line_of(state_->at(now), most); }

std::vector<AccountFigures> Policy::accounts(Time now) { return state_->at(now).accounts.figures(); }

Levels Policy::levels(Time now) { return levels_of(state_->at(now)); }

bool Policy::restore_stint(JobId id, const Stint& stint, Time now) {
  Job* job = state_->job_at(id, now);
  if (job == nullptr || job->holds_gpus()) return false;
  Seats seats;
  int gpus = 0;
  for (const HostGpus& part : stint.placement) {
    Host* host = state_->hosts.find(part.host);
    const GpuMask mask = mask_of(part.gpus);
    if (host == nullptr || !host->known || mask == 0) return false;
    if ((mask & ~(host->of_type[0] & room_for_weight(job->spec.weight, *host))) != 0) return false;
    if (std::any_of(seats.begin(), seats.end(), [&](const Seat& seat) { return seat.host == host; }))
      return false;
    seats.push_back({job, host, mask, host->needs_of(job->spec, count(mask))});
    gpus += count(mask);
  }
  if (gpus != job->spec.gpus) return false;
  state_->start(*job, seats, stint.allocated, std::min(stint.acquired, state_->now));
  state_->break_promises(*job);
  state_->ramp.recall(job->spec.size(), job->acquired);
  if (stint.allocated) {
    state_->accounts.restore_usage(*job->account, job->worth, job->acquired, state_->now);
    state_->remember(*job->user, job->worth, job->acquired, state_->now);
  }
  if (stint.began || stint.stopping) state_->begin(*job, std::min(stint.began.value_or(now), state_->now));
  if (stint.stopping) state_->stop(*job, false);
  return true;
}

void Policy::restore_spare(const std::string& name, Time awaited_until, Time now) {
  Host* host = state_->at(now).hosts.find(name);
  if (host == nullptr || !host->known) return;
  state_->set_spare(*host, true);
  if (!host->spec.open) host->awaited_until = awaited_until;
}

void Policy::restore_usage(const UsageRecord& record, Time now) {
  Accounts& accounts = state_->at(now).accounts;
  Account& account = accounts.named(record.account);
  const double worth = record.gpus * accounts.budgets().charge_rate(record.gpu_type);
  accounts.restore_usage(account, worth, record.from, record.to);
  state_->remember(accounts.user(account, record.user), worth, record.from, record.to);
}

void Policy::restore_owed(const OwedRecord& record, Time now) {
  state_->at(now).accounts.restore_owed(record);
}

std::vector<OwedRecord> Policy::take_owed(Time now) { return state_->at(now).accounts.take_owed(); }

}  // namespace gpurota::policy
