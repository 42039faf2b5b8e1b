#include "scheduler/leader/hosts/drains.h"

#include <algorithm>
#include <set>
#include <vector>

#include "base/ranges.h"
#include "proto/names.h"
#include "scheduler/leader/hosts/closures.h"
#include "scheduler/leader/hosts/repair_book.h"
#include "scheduler/leader/jobs/destinations.h"
#include "scheduler/leader/jobs/goals.h"

namespace gpurota::leader {
namespace {

using proto::ClosureEntry;

/// No process of the job is left on its host, and its image is as safe as that host can make it.
bool is_evacuated(const Job& job, const Host& host) {
  if (job.has_holding() || job.state() != proto::STATE_STORED) return false;
  return host.info.tier().empty() || shared_image(job) != nullptr;
}

/// A parked job has nothing on a GPU, so it is in the way only of a whole host's drain.
bool is_in_the_way(const Job& job, const Host& host, const ClosureEntry& closure) {
  if (closure.gpu().empty()) return !is_evacuated(job, host);
  return job.has_holding() && contains(gpus_on(job, host), closure.gpu());
}

/// `kNever` while a protected job is still starting.
policy::Time window_end(const Job& job) {
  if (!job.has_holding() || job.assignment().window_s() <= 0) return {};
  if (!job.holding().has_began_at()) return policy::kNever;
  return Seconds(job.holding().began_at() + job.assignment().window_s());
}

/// Why the job would not be kept intact at the rung `deepest`, if it would not.
std::string why_loses_state(const Job& job, const Host& host, proto::JobState deepest) {
  const bool to_store = deepest == proto::STATE_STORED;
  if (job.state() == proto::STATE_PENDING && !job.has_holding()) return "";
  if (job.state() == proto::STATE_STORED && !job.has_holding()) return "";
  if (job.has_holding() && job.spec().on_preempt() == proto::ON_PREEMPT_CANCEL)
    return "it is cancelled, as its --on-preempt says";
  if (job.gang()) return "it spans hosts, so it restarts from its own checkpoints";
  if (job.has_holding() && job.spec().on_preempt() == proto::ON_PREEMPT_REQUEUE)
    return "it restarts from its own checkpoints, as its --on-preempt says";
  if (is_adopted(job) && to_store) return "it is ended, since an adopted process cannot be stored";
  const char* fate = is_adopted(job) ? "it is ended" : "it restarts from its own checkpoints";
  const proto::Abilities& can = host.info.diagnosis().abilities();
  if (!can.park() || (to_store && !can.store()))
    return fmt::format("{}: {} cannot {} jobs", fate, host.info.name(), can.park() ? "store" : "park");
  for (const proto::Obstacle& obstacle : job.obstacles()) {
    if (to_store || obstacle.rung() == proto::STATE_PARKED)
      return fmt::format("{}: {}", fate, obstacle.cause());
  }
  return "";
}

std::string what_it_waits_for(const State& state, const Job& job, bool in_window) {
  if (const auto* away = state.unreachable_host(job)) return *away + " is unreachable";
  if (in_window) return job.holding().has_began_at() ? "its window" : "its start, and then its window";
  if (job.has_refusal()) return job.refusal().message();
  if (job.state() == proto::STATE_STORED && !job.has_holding()) return "the copy to the shared tier";
  return job.has_holding() ? "being stopped" : "being stored";
}

void add_leaver(const State& state, const Host& host, const ClosureEntry& closure, const Job& job,
                proto::DrainView& view) {
  const policy::Time end = window_end(job) == policy::kNever
                               ? state.now + Seconds(job.resume_cost_s() + job.assignment().window_s())
                               : window_end(job);
  const bool is_protected = end > state.now;
  const bool waits = is_protected && !closure.cuts_windows();
  const bool is_stored = closure.gpu().empty() || (is_protected && closure.cuts_windows());
  proto::Leaver& leaver = *view.add_jobs();
  leaver.set_job(job.id());
  leaver.set_user(user_name(job.spec().owner()));
  leaver.set_state(job.state());
  if (is_protected) leaver.set_protected_until(state.to_wall(end));
  leaver.set_loses_state(why_loses_state(job, host, is_stored ? proto::STATE_STORED : proto::STATE_PARKED));
  if (job.has_progress()) *leaver.mutable_progress() = job.progress();
  leaver.set_reason(what_it_waits_for(state, job, waits));
  leaver.set_stuck(state.reachable(job) && job.assignment().goal() == proto::GOAL_EVACUATE &&
                   job.refusal().needs_owner() && !job.has_progress());
  const Seconds leaving = leaver.loses_state().empty() ? moving_cost(job) : Seconds(job.spec().grace_s());
  view.set_empty_at(std::max(view.empty_at(), state.to_wall((waits ? end : state.now) + leaving)));
}

/// Of the jobs that are out of the way, those that can go on nowhere else.
void add_stayers(const State& state, const Host& host, const ClosureEntry& closure, proto::DrainView& view) {
  const bool whole = closure.gpu().empty();
  if (whole && host.info.tier().empty() && !host.jobs.empty()) {
    view.add_notes(
        fmt::format("{} has no shared tier: its jobs are stored on its own disk, and go on there after "
                    "`gpurota uncordon`",
                    host.info.name()));
    return;
  }
  for (const JobId id : host.jobs) {
    const Job& job = state.jobs.at(id);
    // One that starts again can do so anywhere.
    const bool keeps_state = why_loses_state(job, host, proto::STATE_STORED).empty();
    const bool tied = whole ? (is_tied_to_gpus(job) && keeps_state) || !job.spec().host().empty() ||
                                  (portable_image(job) != nullptr && !has_other_host(state, job))
                            : is_tied_to_gpus(job) && contains(job.former_gpus(), closure.gpu());
    if (tied) {
      view.add_notes(fmt::format("job {} can go on only on {}, and so waits for `gpurota uncordon`", id,
                                 target_name(host, closure)));
    }
  }
}

}  // namespace

std::optional<Departure> departure_of(const State& state, const Job& job) {
  if (!job.on_host() || job.cancelled()) return std::nullopt;
  std::optional<Departure> departure;
  bool whole = false;
  const auto add = [&](const std::string& reason, bool cuts) {
    if (!departure || (cuts && !departure->cuts_window)) departure = {.reason = reason, .cuts_window = cuts};
  };
  for (const std::string& name : hosts_of(job)) {
    const Host& host = state.hosts.at(name);
    // That host stops its own member anyway. The others need the warning at the same moment.
    if (job.gang() && host.status.stopping() && host.connection != 0) add(name + " is shutting down", true);
    for (const ClosureEntry& closure : host.closures.closures()) {
      if (closure.kind() != proto::HOST_DRAINING || !is_in_the_way(job, host, closure)) continue;
      add(describe_closure(host, closure), closure.cuts_windows());
      whole = whole || closure.gpu().empty();
    }
  }
  if (!departure) return std::nullopt;
  const bool must_cut = departure->cuts_window && window_end(job) > state.now;
  if (!must_cut && (job.gang() || !whole)) departure->goal = proto::GOAL_YIELD;
  departure->due = std::max(must_cut ? state.now : window_end(job), Seconds(job.leave_retry_at()));
  return departure;
}

void tend_drains(State& state) {
  if (state.now < state.next_drain_look) return;
  state.next_drain_look = policy::kNever;
  for (const auto& [name, host] : state.hosts) {
    if (host.closures.closures().empty() && !host.status.stopping()) continue;
    for (const JobId id : host.jobs) steer(state, state.jobs.at(id));
  }
}

proto::Closure closure_view(const State& state, const Host& host, const ClosureEntry& closure) {
  proto::Closure view;
  view.mutable_target()->set_host(host.info.name());
  if (!closure.gpu().empty()) view.mutable_target()->set_gpu(index_of(host, closure));
  const auto stays = [&](JobId id) { return is_in_the_way(state.jobs.at(id), host, closure); };
  const bool drained = closure.kind() == proto::HOST_DRAINING && host.connection != 0 &&
                       std::none_of(host.jobs.begin(), host.jobs.end(), stays);
  view.set_state(drained ? proto::HOST_DRAINED : closure.kind());
  if (is_repair_closure(closure)) view.set_state(proto::HOST_REPAIRING);
  view.set_reason(closure.reason());
  view.set_by(closure.by());
  view.set_since(closure.since());
  view.set_generation(closure.generation());
  return view;
}

proto::DrainView drain_view(const State& state, const Host& host, const ClosureEntry& closure) {
  proto::DrainView view;
  *view.mutable_closure() = closure_view(state, host, closure);
  if (is_fenced(host)) view.mutable_closure()->set_state(proto::HOST_FENCED);
  if (closure.kind() != proto::HOST_DRAINING || is_fenced(host)) return view;
  view.set_empty_at(state.wall);
  for (const JobId id : host.jobs) {
    const Job& job = state.jobs.at(id);
    if (is_in_the_way(job, host, closure)) add_leaver(state, host, closure, job, view);
  }
  add_stayers(state, host, closure, view);
  for (const proto::Outsider& outsider : host.status.outsiders()) {
    if (!closure.gpu().empty() && closure.gpu() != outsider.gpu()) continue;
    view.add_notes(fmt::format("pid {} ({}) uses a GPU of {} outside any job, and a drain leaves it alone",
                               outsider.pid(), outsider.command(), host.info.name()));
  }
  if (host.connection == 0) {
    view.clear_empty_at();
    view.add_notes(fmt::format(
        "{0} is unreachable, so it is not known to be empty; if it is dead, run `gpurota fence {0}`",
        host.info.name()));
  }
  return view;
}

proto::HostState host_state(const State& state, const Host& host) {
  if (is_fenced(host)) return proto::HOST_FENCED;
  if (host.connection == 0) return proto::HOST_UNREACHABLE;
  if (is_repairing(host)) return proto::HOST_REPAIRING;
  proto::HostState shown = host.status.stopping() ? proto::HOST_DRAINING : proto::HOST_READY;
  for (const ClosureEntry& closure : host.closures.closures()) {
    if (closure.gpu().empty()) shown = std::max(shown, closure_view(state, host, closure).state());
  }
  return shown;
}

}  // namespace gpurota::leader
