#include "scheduler/leader/views/explanation.h"

#include <algorithm>

#include "base/text.h"
#include "proto/names.h"
#include "scheduler/json/hosts.h"
#include "scheduler/leader/admission/admission.h"
#include "scheduler/leader/admission/array_admission.h"
#include "scheduler/leader/hosts/closures.h"
#include "scheduler/leader/hosts/drains.h"
#include "scheduler/leader/jobs/dependencies.h"
#include "scheduler/leader/jobs/destinations.h"
#include "scheduler/leader/planning/policy_terms.h"
#include "scheduler/leader/planning/policy_updates.h"
#include "scheduler/leader/views/array_views.h"
#include "scheduler/leader/views/group_views.h"
#include "scheduler/leader/views/views.h"

namespace gpurota::leader {
namespace {

constexpr size_t kMostOutsidersNamed = 3;
constexpr size_t kMostHostsNamed = 3;

proto::AccountShare share_view(const State& state, const policy::AccountFigures& figures) {
  proto::AccountShare view;
  view.set_account(figures.account);
  const auto budget = state.budgets.accounts.find(figures.account);
  if (budget != state.budgets.accounts.end()) view.set_why(budget->second.why);
  view.set_share(figures.share);
  view.set_entitlement(figures.entitlement);
  view.set_entitled_gpus(figures.entitled_gpus);
  view.set_funded(figures.funded);
  if (figures.cap) view.set_cap(*figures.cap);
  view.set_used(figures.used);
  view.set_committed(figures.committed);
  view.set_owed(figures.owed);
  view.set_delivered(figures.delivered);
  view.set_allocated_gpus(figures.allocated_gpus);
  view.set_unallocated_gpus(figures.unallocated_gpus);
  view.set_waiting_gpus(figures.waiting_gpus);
  return view;
}

bool is_known(const std::optional<policy::Time>& time) { return time && *time != policy::kNever; }

/// The policy knows only that such GPUs and hosts are out of service.
void add_host_troubles(const State& state, const proto::JobSpec& spec, const std::string& only_host,
                       proto::Explanation& view) {
  size_t outsiders = 0;
  for (const auto& [name, host] : state.hosts) {
    if (!only_host.empty() && only_host != name) continue;
    if (host.info.observing()) {
      if (!only_host.empty())
        *view.mutable_reason() += fmt::format("; {} only observes, and takes no jobs", name);
      continue;
    }
    for (const proto::Outsider& outsider : host.status.outsiders()) {
      for (const proto::Gpu& gpu : host.info.gpus()) {
        if (gpu.uuid() != outsider.gpu() || !is_asked_for(gpu, spec) || ++outsiders > kMostOutsidersNamed)
          continue;
        *view.mutable_reason() +=
            fmt::format("; GPU {} of {} is taken by pid {} ({}, of {}), which is outside any job",
                        gpu.index(), name, outsider.pid(), outsider.command(), user_of(outsider));
      }
    }
  }
  if (outsiders > kMostOutsidersNamed)
    *view.mutable_reason() += fmt::format("; and {} more like it", outsiders - kMostOutsidersNamed);
  if (outsiders > 0)
    view.add_remedies("a GPU takes jobs again once its outsiders have ended: see gpurota hosts");
}

/// Names the closed hosts and GPUs, and the hosts that a stored job's image does not fit.
void add_hosts_ruled_out(const State& state, const Job& job, const std::string& only_host,
                         proto::Explanation& view) {
  const proto::ImageInfo* image = portable_image(job);
  std::vector<std::string> causes;
  if (job.on_host() && job.state() == proto::STATE_STORED && image == nullptr && state.hosts_with_gpus > 1) {
    causes.push_back(is_tied_to_gpus(job) ? "it can go on only on the GPUs that it left"
                                          : fmt::format("its image is only on {}'s disk", job.host()));
  }
  for (const auto& [name, host] : state.hosts) {
    if (!takes_jobs(host) || (!only_host.empty() && only_host != name)) continue;
    if (auto why = image != nullptr ? why_not_on(host, job, *image) : std::nullopt) {
      causes.push_back(*std::move(why));
      continue;
    }
    for (const proto::ClosureEntry& closure : host.closures.closures())
      causes.push_back(describe_closure(host, closure));
    if (host.status.stopping()) causes.push_back(name + " is shutting down");
  }
  for (size_t i = 0; i < std::min(causes.size(), kMostHostsNamed); ++i)
    *view.mutable_reason() += "; " + causes[i];
  if (causes.size() > kMostHostsNamed)
    *view.mutable_reason() += fmt::format("; and {} more like it", causes.size() - kMostHostsNamed);
  if (!job.mismatches().empty())
    view.add_remedies(fmt::format("`gpurota resume {}` tries the hosts that refused it again", job.id()));
}

/// The agent decides whose turn it is, many times a second, so this gives the terms and not the moment.
void add_co_tenants(const State& state, const Job& job, proto::Explanation& view) {
  const auto& own = job.assignment().gpus();
  std::vector<std::string> others;
  for (const auto& [id, other] : state.jobs) {
    const auto& theirs = other.assignment().gpus();
    if (id == job.id() || other.state() != proto::STATE_RUNNING ||
        std::find_first_of(own.begin(), own.end(), theirs.begin(), theirs.end()) == own.end()) {
      continue;
    }
    others.push_back(fmt::format("job {} ({}%)", id, other.spec().weight()));
  }
  if (others.empty()) return;
  view.set_stage("slice");
  *view.mutable_reason() +=
      fmt::format("; it is sure of {}% of the time, and otherwise waits for a slice beside {}",
                  job.spec().weight(), join(others, ", "));
  view.add_remedies("a larger weight gets more of the time, and a serve job waits least");
}

proto::Explanation explanation_view(const State& state, const Job& job, const policy::Explanation& said) {
  proto::Explanation view;
  view.set_state(job.state());
  view.set_stage(policy::stage_name(said.stage));
  view.set_reason(said.reason);
  view.set_allocated(said.allocated);
  *view.mutable_account() = share_view(state, said.account);
  view.mutable_account()->set_account(job.spec().account());
  view.set_jobs_ahead(said.jobs_ahead);
  view.set_gpus_ahead(said.gpus_ahead);
  for (const policy::Blocker& blocker : said.blockers) {
    proto::Blocker& shown = *view.add_blockers();
    shown.set_job(blocker.job);
    shown.set_account(blocker.account);
    shown.set_host(blocker.host);
    shown.set_gpus(blocker.gpus);
    shown.set_weight(state.jobs.at(blocker.job).spec().weight());
    shown.set_protected_until(state.to_wall(blocker.protected_until));
  }
  view.set_now(state.wall);
  if (is_known(said.earliest_start)) view.set_earliest_start(state.to_wall(*said.earliest_start));
  if (is_known(said.expected_start)) view.set_expected_start(state.to_wall(*said.expected_start));
  if (is_known(said.protected_until)) view.set_protected_until(state.to_wall(*said.protected_until));
  if (job.spec().deadline() > 0) view.set_deadline(job.spec().deadline());
  view.set_deadline_at_risk(said.deadline_at_risk);
  view.set_window_cost(said.window_cost);
  if (said.limit_cost) view.set_limit_cost(*said.limit_cost);
  for (const std::string& remedy : said.remedies) {
    // An adopted process has no flags to change.
    if (!is_adopted(job) || remedy.find(" -") == std::string::npos) view.add_remedies(remedy);
  }
  if (said.stage == policy::Stage::kRunning && job.spec().share_gpu()) add_co_tenants(state, job, view);
  if (said.stage == policy::Stage::kPlacement || said.stage == policy::Stage::kBudget) {
    const bool tied = job.on_host() && portable_image(job) == nullptr;
    const std::string& only_host = tied ? job.host() : job.spec().host();
    add_host_troubles(state, job.spec(), only_host, view);
    add_hosts_ruled_out(state, job, only_host, view);
  }
  if (const auto departure = said.stage == policy::Stage::kRunning ? departure_of(state, job) : std::nullopt)
    *view.mutable_reason() += fmt::format("; {}, so it leaves when its window ends", departure->reason);
  return view;
}

void overrule(const State& state, const Job& job, const Standing& standing, proto::Explanation& view) {
  view.set_stage(standing.stage);
  view.set_reason(standing.reason);
  view.clear_remedies();
  if (standing.stage == "ended") {
    const std::string code = job.has_exit_code() ? fmt::format(", exit code {}", job.exit_code()) : "";
    view.set_reason(fmt::format("it has ended ({}{}){}{}", proto::name_of(job.state()), code,
                                standing.reason.empty() ? "" : ": ", standing.reason));
  } else if (standing.stage == "unreachable") {
    if (job.has_holding()) view.set_state(proto::STATE_UNKNOWN);
    view.clear_earliest_start();
    view.clear_expected_start();
    view.add_remedies(
        fmt::format("have an operator start the agent on {} again, or fence the host if it is dead",
                    *state.unreachable_host(job)));
  } else if (standing.stage == "held" || standing.stage == "idle" || standing.stage == "paused") {
    view.add_remedies(fmt::format("run `gpurota resume {}`", job.id()));
  }
}

proto::Explanation explain_ended(const State& state, const proto::JobView& array) {
  proto::Explanation view;
  view.set_job(array.id());
  view.set_state(array.state());
  view.set_stage("ended");
  view.set_reason(fmt::format("it has ended ({}, exit code {}): {}", proto::name_of(array.state()),
                              array.exit_code(), array.reason()));
  view.mutable_account()->set_account(array.spec().account());
  view.set_now(state.wall);
  return view;
}

}  // namespace

Result<proto::Explanation> explanation_of(State& state, JobId id) {
  const std::optional<Array> array = find_array(state, id);
  if (array && array->ended() != 0) return explain_ended(state, array_view(state, *array));
  const Job asked = array ? Job() : TRY(find_job(state, id));
  const Spokesman spokesman = array ? spokesman_for(state, *array) : spokesman_for(state, asked);
  const Job job = TRY(find_job(state, spokesman.job));
  refresh_policy(state);
  proto::Explanation view = explanation_view(
      state, job, state.policy->explain(job.id(), state.now).value_or(policy::Explanation()));
  view.set_job(id);
  if (const auto standing = standing_of(state, job)) overrule(state, job, *standing, view);
  if (const std::string holders = view.stage() == "array" ? holders_of_places(state, job) : "";
      !holders.empty())
    *view.mutable_reason() += "; the places are taken by " + holders;
  view.mutable_reason()->insert(0, spokesman.preface);
  if (array) view.set_state(array_view(state, *array).state());
  if (!asked.replicas().empty()) view.set_state(listed_view(state, asked).state());
  if (state.stops.waiting.contains(id) && job.has_holding()) {
    *view.mutable_reason() +=
        fmt::format("; it is to stop, and waits its turn under the ramp limit of {:g} GPUs a second",
                    state.stops.ramp.rate());
  }
  return view;
}

Result<proto::Explanation> preview_of(State& state, const proto::User& caller, const proto::Submit& request) {
  const Job job = TRY(admit(state, caller, request.spec())).job;
  const size_t members = request.has_array() ? TRY(admit_array(state, caller, request)).members.size() : 0;
  const Awaited awaited = TRY(look_up_dependencies(state, job.spec().after()));
  refresh_policy(state);
  proto::Explanation view =
      explanation_view(state, job, state.policy->preview(policy_spec(state, job), state.now));
  if (!awaited.ids.empty()) {
    overrule(state, job,
             {"dependency", awaited.doom.empty() ? why_awaiting(state, awaited.ids) : awaited.doom}, view);
    view.clear_blockers();
    view.clear_jobs_ahead();
    view.clear_gpus_ahead();
    view.clear_earliest_start();
    view.clear_expected_start();
  }
  if (members > 1) view.mutable_reason()->insert(0, fmt::format("for the first of {} members: ", members));
  return view;
}

proto::ShareTree share_tree(State& state) {
  refresh_policy(state);
  proto::ShareTree tree;
  tree.set_lookback_s(state.budgets.lookback.count());
  tree.set_revision(state.budgets_revision);
  for (const auto& figures : state.policy->accounts(state.now))
    *tree.add_accounts() = share_view(state, figures);
  return tree;
}

}  // namespace gpurota::leader
