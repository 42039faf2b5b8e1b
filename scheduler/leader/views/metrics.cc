#include "scheduler/leader/views/metrics.h"

#include <algorithm>

#include "base/install.h"
#include "base/text.h"
#include "proto/names.h"
#include "scheduler/leader/hosts/drains.h"
#include "scheduler/leader/hosts/repair_book.h"
#include "scheduler/leader/jobs/groups.h"
#include "scheduler/leader/planning/policy_updates.h"
#include "scheduler/leader/records/tally.h"
#include "scheduler/leader/views/occupancy.h"
#include "scheduler/leader/views/views.h"

namespace gpurota::leader {
namespace {

using metrics::Page;
using policy::AccountFigures;

/// Managers can add accounts, and must not be able to swamp Prometheus with them.
constexpr size_t kMostAccounts = 1000;

void add_hosts(const State& state, Page& page) {
  const auto states = page.gauge("gpurota_host_state", "1 for the state that a host is in.");
  const auto ailments = page.gauge("gpurota_host_ailments", "What is wrong with a host and its GPUs.");
  const auto repairs = page.gauge("gpurota_host_repairs", "Open repairs of a host and its GPUs.");
  std::array<int, proto::HostState_ARRAYSIZE> counts{};
  for (const auto& [name, host] : state.hosts) {
    const proto::HostState shown = host_state(state, host);
    ++counts.at(shown);
    states.add(1, {{"host", name}, {"state", proto::name_of(shown)}});
    std::map<std::string, int> sources;
    for (const proto::Ailment& ailment : host.status.ailments()) ++sources[ailment.source()];
    for (const auto& [source, count] : sources) ailments.add(count, {{"host", name}, {"source", source}});
    std::map<std::string, int> stages;
    for (const Repair& repair : host.repairs.entries()) {
      if (is_open(repair)) ++stages[lower_case(Repair::Stage_Name(repair.stage()))];
    }
    for (const auto& [stage, count] : stages) repairs.add(count, {{"host", name}, {"stage", stage}});
  }
  const auto hosts = page.gauge("gpurota_hosts", "Hosts in each state.");
  for (size_t shown = 0; shown < counts.size(); ++shown)
    hosts.add(counts[shown], {{"state", proto::name_of(static_cast<proto::HostState>(shown))}});
}

void add_gpus(const State& state, Page& page) {
  std::map<std::string, std::array<int, kUseNames.size()>> counts;
  for (const auto& [name, host] : state.hosts) {
    for (const Occupancy& seat : occupancy_of(state, host))
      ++counts[seat.gpu->type()].at(static_cast<size_t>(seat.use));
  }
  const auto gpus = page.gauge("gpurota_gpus", "GPUs by what they are used for.");
  for (const auto& [type, uses] : counts) {
    for (size_t use = 0; use < uses.size(); ++use)
      gpus.add(uses[use], {{"type", type}, {"use", std::string(kUseNames[use])}});
  }
}

void add_jobs(State& state, Page& page) {
  std::map<proto::JobState, int> counts;
  for (const auto& [id, job] : state.jobs) {
    if (!is_whole(job)) ++counts[shown_state(state, job)];
  }
  const auto jobs = page.gauge("gpurota_jobs", "Jobs that have not ended.");
  for (int number = 0; number < proto::JobState_ARRAYSIZE; ++number) {
    const auto shown = static_cast<proto::JobState>(number);
    if (!proto::has_ended(shown)) jobs.add(counts[shown], {{"state", std::string(name_of(shown))}});
  }
  const policy::Line line = state.policy->line(0, state.now);
  page.gauge("gpurota_waiting_jobs", "Jobs that are in line for GPUs.").add(line.jobs);
  page.gauge("gpurota_waiting_gpus", "GPUs that the jobs in line ask for.").add(line.gpus);
  page.gauge("gpurota_longest_wait_seconds", "The longest present wait of a job that has a minimum runtime.")
      .add(line.longest_wait.count());
}

struct AccountGauge {
  std::string_view name;
  std::string_view help;
  double AccountFigures::*figure;
};

constexpr AccountGauge kAccountGauges[] = {
    {"gpurota_account_entitled_gpus", "Its share of the GPUs in service.", &AccountFigures::entitled_gpus},
    {"gpurota_account_allocated_gpus", "GPUs that its charged jobs hold.", &AccountFigures::allocated_gpus},
    {"gpurota_account_unallocated_gpus", "GPUs that its other jobs hold.", &AccountFigures::unallocated_gpus},
    {"gpurota_account_waiting_gpus", "GPUs that its waiting jobs ask for.", &AccountFigures::waiting_gpus},
    {"gpurota_account_used_gpu_seconds", "Charged GPU time in the lookback.", &AccountFigures::used},
    {"gpurota_account_owed_gpu_seconds", "GPU time that it was owed in the lookback.", &AccountFigures::owed},
    {"gpurota_account_delivered_gpu_seconds", "Of what it was owed, what it got.",
     &AccountFigures::delivered}};

void add_accounts(State& state, Page& page) {
  std::vector<AccountFigures> accounts = state.policy->accounts(state.now);
  // The deepest are left out, and still count in those above them.
  std::ranges::stable_sort(accounts, {},
                           [](const auto& each) { return std::ranges::count(each.account, '/'); });
  const size_t shown = std::min(accounts.size(), kMostAccounts);
  page.gauge("gpurota_accounts_left_out", "Accounts that have no series.").add(accounts.size() - shown);
  accounts.resize(shown);
  std::vector<metrics::Labels> labels;
  labels.reserve(shown);
  for (const AccountFigures& each : accounts)
    labels.push_back(
        {{"account", each.account}, {"leaf", state.budgets.is_leaf(each.account) ? "true" : "false"}});
  for (const AccountGauge& row : kAccountGauges) {
    const auto gauge = page.gauge(row.name, row.help);
    for (size_t i = 0; i < shown; ++i) gauge.add(accounts[i].*row.figure, labels[i]);
  }
  const auto funded = page.gauge("gpurota_account_funded", "1 while its jobs can be allocated.");
  const auto caps = page.gauge("gpurota_account_cap_gpu_seconds", "The most that it may use in a lookback.");
  for (size_t i = 0; i < shown; ++i) {
    funded.add(accounts[i].funded ? 1 : 0, labels[i]);
    if (accounts[i].cap) caps.add(*accounts[i].cap, labels[i]);
  }
}

}  // namespace

void write_metrics(const Inspect& inspect, Page& page) {
  const bool leads = inspect([&](State& state) {
    refresh_policy(state);
    add_hosts(state, page);
    add_gpus(state, page);
    add_jobs(state, page);
    add_accounts(state, page);
    if (state.tally != nullptr) state.tally->write(page);
  });
  if (!leads) page = Page();
  page.gauge("gpurota_leader_info", "Always 1.").add(1, {{"version", std::string(version())}});
  page.gauge("gpurota_leader_active", "1 while this process leads, and 0 on a standby.").add(leads ? 1 : 0);
}

}  // namespace gpurota::leader
