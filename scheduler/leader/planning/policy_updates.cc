#include "scheduler/leader/planning/policy_updates.h"

#include <algorithm>
#include <map>

#include "base/log.h"
#include "scheduler/leader/hosts/closures.h"
#include "scheduler/leader/hosts/repair_book.h"
#include "scheduler/leader/hosts/roster.h"
#include "scheduler/leader/jobs/destinations.h"
#include "scheduler/leader/jobs/groups.h"
#include "scheduler/leader/jobs/idleness.h"
#include "scheduler/leader/planning/policy_terms.h"
#include "scheduler/leader/planning/spares.h"
#include "scheduler/leader/records/activity.h"
#include "scheduler/leader/records/events.h"

namespace gpurota::leader {
namespace {

/// For each record that a rebuild reads, the next one waits this long: many times what it took.
constexpr Seconds kRestPerRecord{100e-6};
/// What was owed is kept in this many parts of a lookback.
constexpr int kOwedPeriods = 168;

bool has_outsider(const Host& host, const std::string& uuid) {
  const auto& outsiders = host.status.outsiders();
  return std::any_of(outsiders.begin(), outsiders.end(),
                     [&](const proto::Outsider& outsider) { return outsider.gpu() == uuid; });
}

Budgets in_ledger_time(const State& state) {
  Budgets budgets = state.budgets;
  for (auto& [path, account] : budgets.accounts) {
    for (Grant& grant : account.grants) grant.until += state.policy_skew;
  }
  return budgets;
}

void restore_holding(State& state, const Job& job) {
  const proto::Holding& holding = job.holding();
  // What came before the last change in charging is over, and counts as any past usage does.
  const auto& toggles = holding.charge_toggles_s();
  const Seconds past(toggles.empty() ? 0 : *toggles.rbegin());
  const policy::Time acquired(holding.acquired_at());
  for (const auto& usage : charges_of(job, acquired, past)) state.policy->restore_usage(usage, state.now);

  policy::Stint stint{.allocated = is_charging(holding),
                      .acquired = is_charging(holding) ? acquired + past : acquired,
                      .stopping = holding.yielding()};
  for (const std::string& name : hosts_of(job)) {
    const Host& host = state.hosts.at(name);
    stint.placement.push_back(positions_of(host, gpus_on(job, host)));
  }
  tell_mobility(state, job);
  if (holding.has_began_at()) stint.began = Seconds(holding.began_at());
  if (state.policy->restore_stint(job.id(), stint, state.now)) return;
  log::error("job {} does not fit its GPUs on {}; it is not started again until they are free", job.id(),
             job.host());
  state.policy->hold(job.id(), policy::kNever, state.now);
}

void restore_job(State& state, const Job& job) {
  if (is_whole(job) && job.started()) return;
  policy::JobPast past{.ran = Seconds(job.ended_stints_ran_s())};
  if (job.has_released_at()) past.last_released = Seconds(job.released_at());
  state.policy->add_job(policy_spec(state, job), state.now, past);
  if (!job.has_holding()) tell_suspension(state, job);
  tell_hold(state, job);
  if (job.has_holding()) restore_holding(state, job);
}

}  // namespace

void tell_switching_cost(State& state, const Job& job) {
  state.policy->set_switching_cost(job.id(), counted_cost(job.suspend_cost_s()),
                                   counted_cost(job.resume_cost_s()), state.now);
}

void tell_suspension(State& state, const Job& job) {
  state.policy->set_suspension(job.id(), suspension_of(state, job), state.now);
}

void tell_mobility(State& state, const Job& job) {
  state.policy->set_may_move(job.id(), could_move_anywhere(state, job), state.now);
}

void tell_hold(State& state, const Job& job) {
  const bool kept_out =
      is_held(job) || is_idle(job) || job.cancelled() || is_deferred(job) || awaits_others(state, job);
  state.policy->hold(job.id(), kept_out ? policy::kNever : std::max(state.now, Seconds(job.retry_at())),
                     state.now);
  state.policy_has_news = true;
}

void tell_host(State& state, const Host& host) {
  watch_host(state, host);
  std::vector<policy::GpuSpec> gpus = host.gpus;
  for (size_t position = 0; position < gpus.size(); ++position) {
    const std::string& uuid = host.uuids[position];
    if (has_outsider(host, uuid) || find_closure(host, uuid) != nullptr) gpus[position].available = false;
  }
  std::map<std::string, std::string> labels;
  for (const proto::Label& label : host.info.labels()) {
    if (!label.value().empty()) labels[label.name()] = label.value();
  }
  state.policy->set_host({.name = host.info.name(),
                          .gpus = std::move(gpus),
                          .cpus = host.info.cpus(),
                          .memory = {host.info.memory_bytes()},
                          .open = host.connection != 0 && !host.info.observing() && !host.status.stopping() &&
                                  find_closure(host, "") == nullptr,
                          .labels = std::move(labels),
                          .closes_soon = awaits_rolling(host)},
                         state.now);
  state.policy_has_news = true;
}

void tell_budgets(State& state) {
  state.policy->set_budgets(in_ledger_time(state), state.now);
  state.funded_until = {};
  state.policy_has_news = true;
}

void rebuild_policy(State& state) {
  if (state.policy) save_owed(state);
  state.policy_skew = state.now - Seconds(state.wall);
  state.policy.emplace(in_ledger_time(state), state.now);
  for (auto& [name, host] : state.hosts) {
    list_gpus(state, host);
    tell_host(state, host);
  }
  restore_spares(state);
  state.policy->set_ramp(state.stops.ramp.rate(), state.now);
  size_t records = state.hosts.size() + state.jobs.size();
  state.ledger.each_usage(state.now - state.budgets.lookback, [&](const policy::UsageRecord& usage) {
    state.policy->restore_usage(usage, state.now);
    ++records;
  });
  state.ledger.each_owed([&](const policy::OwedRecord& owed) {
    state.policy->restore_owed(owed, state.now);
    ++records;
  });
  for (const auto& [id, job] : state.jobs) restore_job(state, job);
  state.policy_has_news = true;
  state.policy_is_off = false;
  state.funded_until = {};
  state.next_rebuild = state.now + kRestPerRecord * static_cast<double>(records);
}

void refresh_policy(State& state) {
  if (state.policy_is_off && state.now >= state.next_rebuild) rebuild_policy(state);
}

void save_owed(State& state) {
  const auto owed = state.policy->take_owed(state.now);
  for (const auto& record : owed) state.ledger.add_owed(record, state.budgets.lookback / kOwedPeriods);
  if (!owed.empty()) state.ledger.drop_owed(state.now - state.budgets.lookback);
  settle_levels(state);
}

}  // namespace gpurota::leader
