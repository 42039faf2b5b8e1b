#include "scheduler/leader/planning/planning.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/log.h"
#include "scheduler/leader/hosts/closures.h"
#include "scheduler/leader/hosts/repair_book.h"
#include "scheduler/leader/jobs/destinations.h"
#include "scheduler/leader/jobs/former_host.h"
#include "scheduler/leader/jobs/gangs.h"
#include "scheduler/leader/jobs/goals.h"
#include "scheduler/leader/jobs/groups.h"
#include "scheduler/leader/jobs/idleness.h"
#include "scheduler/leader/planning/ramp.h"
#include "scheduler/leader/planning/spares.h"
#include "scheduler/leader/records/activity.h"
#include "scheduler/leader/records/events.h"
#include "scheduler/leader/records/tally.h"

namespace gpurota::leader {
namespace {

using policy::Decision;

/// For each record that a rebuild reads, the next one waits this long: many times what it took.
constexpr Seconds kRestPerRecord{100e-6};
/// What was owed is kept in this many parts of a lookback.
constexpr int kOwedPeriods = 168;

/// Below a second, a switch takes as long as the host's load makes it, and no stint is stretched for that.
Seconds counted_cost(double measured_s) { return Seconds(std::max(0.0, measured_s - 1)); }

policy::JobClass class_of(const proto::JobSpec& spec) {
  if (spec.job_class() == proto::CLASS_INTERACTIVE) return policy::JobClass::kInteractive;
  return spec.job_class() == proto::CLASS_DEBUG ? policy::JobClass::kDebug : policy::JobClass::kBatch;
}

policy::HostGpus positions_of(const Host& host, const Uuids& uuids) {
  policy::HostGpus found{.host = host.info.name()};
  for (size_t position = 0; position < host.uuids.size(); ++position) {
    if (std::find(uuids.begin(), uuids.end(), host.uuids[position]) != uuids.end()) {
      found.gpus.push_back(static_cast<int>(position));
    }
  }
  return found;
}

bool has_outsider(const Host& host, const std::string& uuid) {
  const auto& outsiders = host.status.outsiders();
  return std::any_of(outsiders.begin(), outsiders.end(),
                     [&](const proto::Outsider& outsider) { return outsider.gpu() == uuid; });
}

void list_gpus(const State& state, Host& host) {
  host.uuids.clear();
  host.gpus.clear();
  for (const proto::Gpu& gpu : host.info.gpus()) {
    host.uuids.push_back(gpu.uuid());
    host.gpus.push_back({.type = type_of(gpu),
                         .memory = {gpu.memory_bytes()},
                         .nearness = {gpu.nearness().begin(), gpu.nearness().end()}});
  }
  for (const JobId id : host.jobs) {
    const Job& job = state.jobs.at(id);
    // One that can move need not wait for the GPUs that it left, which may be another host's.
    if (!job.has_holding() && (is_arriving(job) || !(job.bound_to_gpus() || is_adopted(job)))) continue;
    for (const std::string& uuid : job.has_holding() ? gpus_on(job, host) : job.former_gpus()) {
      if (std::find(host.uuids.begin(), host.uuids.end(), uuid) != host.uuids.end()) continue;
      host.uuids.push_back(uuid);
      host.gpus.push_back({job.gpu_type(), false});
    }
  }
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
  if (!job.has_holding()) state.policy->set_suspension(job.id(), suspension_of(state, job), state.now);
  tell_hold(state, job);
  if (job.has_holding()) restore_holding(state, job);
}

void start(State& state, Job& job, const Decision& decision) {
  const policy::Placement placement = in_rank_order(state, decision.placement);
  const policy::HostGpus& first = placement.front();
  set_out_for(state, job, first.host);
  proto::Assignment& assignment = *job.mutable_assignment();
  if (state.tally != nullptr && assignment.incarnation() == 0)
    state.tally->job_started(job.spec().job_class(),
                             state.now - Seconds(std::max(job.submitted_at(), job.ready_at())));
  assignment.set_incarnation(assignment.incarnation() + 1);
  assignment.set_window_s(decision.window.count());
  if (!job.on_host()) {
    assignment.set_visit(assignment.incarnation());
    *assignment.mutable_images() = job.images();
    // See proto/spare_copy.h.
    if (job.has_former_host() && !job.images().empty()) assignment.mutable_images(0)->set_local(true);
  }
  if (job.gang()) form_gang(state, job, placement);
  assignment.clear_gpus();
  for (const policy::HostGpus& place : placement) {
    Host& host = state.hosts.at(place.host);
    host.jobs.insert(job.id());
    for (const int position : place.gpus) assignment.add_gpus(host.uuids.at(position));
  }
  job.set_host(first.host);
  job.set_on_host(true);
  job.set_gpu_type(state.hosts.at(first.host).gpus.at(first.gpus.front()).type);
  job.clear_leave_retry_at();

  proto::Holding& holding = *job.mutable_holding();
  holding.set_acquired_at(state.now.count());
  if (decision.allocated) holding.add_charge_toggles_s(0);
  assign(state, job, proto::GOAL_RUN, decision.reason);
  tell_mobility(state, job);
}

/// Lets a host read the image of the job that comes next while its GPUs are still being freed.
void announce(State& state, const Job& next, const Host& host) {
  if (next.state() != proto::STATE_STORED || host.connection == 0) return;
  proto::Upcoming& upcoming = *state.message_to(host.connection).mutable_upcoming();
  upcoming.set_job(next.id());
  if (host.jobs.contains(next.id())) return;
  for (const proto::ImageInfo& image : next.images()) {
    if (is_shared(image)) *upcoming.add_images() = image;
  }
}

void preempt(State& state, Job& job, const Decision& decision) {
  // Its owner's own request already frees the GPUs. Should the agent refuse that, the yield follows.
  job.mutable_holding()->set_yielding(true);
  state.touch(job);
  job.mutable_holding()->set_hurried(decision.at_once);
  if (job.asked() >= proto::GOAL_PARK || is_evacuating(job)) {
    if (!decision.at_once) return;
    // It is asked again, now with no grace period.
    const proto::Assignment last = job.assignment();
    if (job.settled() || last.goal() == proto::GOAL_RUN) return steer(state, job);
    return assign(state, job, last.goal(), last.reason(), last.cuts_window());
  }
  const std::string reason = fmt::format("preempted for job {}: {}", decision.for_job, decision.reason);
  if (passes_ramp(state, job, proto::GOAL_YIELD, decision.at_once)) {
    assign(state, job, proto::GOAL_YIELD, reason);
  } else {
    job.mutable_holding()->set_yield_reason(reason);
  }
}

void reclassify(State& state, Job& job, const Decision& decision) {
  proto::Holding& holding = *job.mutable_holding();
  if (is_charging(holding) == decision.allocated) return;
  holding.add_charge_toggles_s(std::max(0.0, state.now.count() - holding.acquired_at()));
  state.touch(job);
}

}  // namespace

std::string type_of(const proto::Gpu& gpu) {
  return is_gpu_type(gpu.model(), gpu.type()) ? gpu.model() : gpu.type() + " " + gpu.model();
}

bool names_gpu(const proto::JobSpec& spec, const std::string& uuid) {
  const Uuids& named = spec.adoption().gpus();
  return std::find(named.begin(), named.end(), uuid) != named.end();
}

bool is_asked_for(const proto::Gpu& gpu, const proto::JobSpec& spec) {
  if (!spec.adoption().gpus().empty() && !names_gpu(spec, gpu.uuid())) return false;
  return spec.gpu_type().empty() || is_gpu_type(type_of(gpu), spec.gpu_type());
}

policy::JobSpec policy_spec(const State& state, const Job& job) {
  const proto::JobSpec& spec = job.spec();
  policy::JobSpec result{.id = job.id(),
                         .account = spec.account(),
                         .user = user_name(spec.owner()),
                         .job_class = class_of(spec),
                         .submitted = Seconds(job.submitted_at()),
                         .gpus = static_cast<int>(spec.gpus()),
                         .gpu_type = spec.gpu_type(),
                         .weight = weight_of(job),
                         .gpu_memory = {spec.gpu_memory_bytes()},
                         .cpus = spec.cpus(),
                         .memory = {spec.memory_bytes()},
                         .required_host = spec.host(),
                         .may_span_hosts = job.gang(),
                         .same = spec.same(),
                         .replaces = job.replacing() && !job.has_holding(),
                         .window = Seconds(spec.min_runtime_s()),
                         .priority = spec.priority(),
                         .suspend_cost = counted_cost(job.suspend_cost_s()),
                         .resume_cost = counted_cost(job.resume_cost_s())};
  if (spec.time_limit_s() > 0) result.time_limit = Seconds(spec.time_limit_s());
  if (spec.deadline() > 0) result.deadline = Seconds(spec.deadline()) + state.policy_skew;
  add_group_terms(state, job, result);
  return result;
}

std::optional<policy::Suspension> suspension_of(const State& state, const Job& job) {
  // A process that names its GPUs is tied to them from the start.
  if (const Uuids& named = job.spec().adoption().gpus(); !named.empty()) {
    return policy::Suspension{positions_of(state.hosts.at(job.spec().host()), named), true};
  }
  if (job.gang()) return policy::Suspension{.hosts = gang_hosts(state, job)};
  const proto::ImageInfo* image = portable_image(job);
  if (job.state() == proto::STATE_PENDING || (!job.on_host() && image == nullptr)) return std::nullopt;
  // It keeps no memory as far as the policy knows: the agent stores parked jobs when memory runs short.
  const Uuids& former = job.former_gpus().empty() ? job.last_stint().gpus() : job.former_gpus();
  policy::Suspension suspension{.same_gpus = job.bound_to_gpus() || is_adopted(job)};
  if (job.on_host()) suspension.former = positions_of(state.hosts.at(job.host()), former);
  if (image != nullptr) suspension.hosts = destinations_of(state, job, *image);
  if (image != nullptr || suspension.former.gpus.empty()) suspension.gpu_type = job.gpu_type();
  return suspension;
}

std::vector<policy::UsageRecord> charges_of(const Job& job, policy::Time acquired, Seconds held) {
  const auto& toggles = job.holding().charge_toggles_s();
  std::map<std::string, double> gpus_by_type;
  for (const proto::Member& member : job.members()) gpus_by_type[member.gpu_type()] += member.gpus_size();
  if (gpus_by_type.empty()) gpus_by_type[job.gpu_type()] = size_of(job);
  std::vector<policy::UsageRecord> charges;
  for (int i = 0; i < toggles.size(); i += 2) {
    const Seconds from(toggles[i]);
    const Seconds to = i + 1 < toggles.size() ? std::min(Seconds(toggles[i + 1]), held) : held;
    if (to <= from) continue;
    for (const auto& [type, gpus] : gpus_by_type) {
      charges.push_back(
          {job.spec().account(), user_name(job.spec().owner()), type, gpus, acquired + from, acquired + to});
    }
  }
  return charges;
}

void tell_switching_cost(State& state, const Job& job) {
  state.policy->set_switching_cost(job.id(), counted_cost(job.suspend_cost_s()),
                                   counted_cost(job.resume_cost_s()), state.now);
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

void update_host(State& state, Host& host, const proto::Hello& hello) {
  const std::vector<std::string> before = host.uuids;
  const bool has_changed = host.info.SerializeAsString() != hello.host().SerializeAsString();
  host.info = hello.host();
  host.status = hello.status();
  if (has_changed) note_host_change(state);
  if (!host.closures.closures().empty()) state.next_drain_look = state.now;
  list_gpus(state, host);
  // The policy knows a GPU by its position, so jobs must be told their new ones.
  if (host.uuids != before && (!before.empty() || !host.jobs.empty())) return rebuild_policy(state);
  tell_host(state, host);
}

void note_host_change(State& state) {
  state.destinations.clear();
  state.hosts_have_changed = true;
  state.hosts_with_gpus = std::count_if(state.hosts.begin(), state.hosts.end(),
                                        [](const auto& host) { return takes_jobs(host.second); });
}

void update_status(State& state, Host& host, const proto::HostStatus& status) {
  if (status.stopping()) state.next_drain_look = state.now;
  host.status = status;
  tell_host(state, host);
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

policy::Time decide(State& state) {
  const policy::Plan plan = state.policy->decide(state.now);
  note_replica_starts(state, plan);
  JobId announced = 0;
  for (const Decision& decision : plan.decisions) {
    Job& job = state.jobs.at(decision.job);
    log::debug("job {}: {}", job.id(), decision.reason);
    switch (decision.kind) {
      case Decision::Kind::kStart:
        start(state, job, decision);
        break;
      case Decision::Kind::kPreempt:
        preempt(state, job, decision);
        if (!job.gang() && std::exchange(announced, decision.for_job) != decision.for_job)
          announce(state, state.jobs.at(decision.for_job), state.hosts.at(job.host()));
        break;
      case Decision::Kind::kReclassify:
        reclassify(state, job, decision);
        break;
      case Decision::Kind::kStore:
        // See `suspension_of`.
        state.policy->refused(job.id(), policy::kNever, state.now);
        break;
    }
  }
  for (const policy::SpareChange& change : plan.spares) take_spare_change(state, change);
  // A window counts against a cap from the moment that it is granted.
  if (!plan.decisions.empty()) state.funded_until = {};
  state.policy_has_news = false;
  record_levels(state);
  return plan.next;
}

}  // namespace gpurota::leader
