#include "scheduler/leader/views/views.h"

#include "proto/names.h"
#include "scheduler/leader/jobs/arrays.h"
#include "scheduler/leader/jobs/dependencies.h"
#include "scheduler/leader/jobs/destinations.h"
#include "scheduler/leader/jobs/groups.h"
#include "scheduler/leader/jobs/idleness.h"
#include "scheduler/leader/jobs/stints.h"
#include "scheduler/leader/records/goodput.h"
#include "scheduler/leader/views/array_views.h"
#include "scheduler/leader/views/group_views.h"

namespace gpurota::leader {
namespace {

/// Keeps one job well inside a frame. The ledger has the older stints too.
constexpr uint64_t kMostStintsShown = 10000;
constexpr Seconds kFundingLag{1};

Standing standing_with_gpus(const Job& job) {
  const std::string& host = job.host();
  if (job.state() == proto::STATE_PAUSED) {
    return {"paused", (is_held(job) ? job.hold() : "paused") + "; it keeps its GPUs and can be preempted"};
  }
  if (is_suspended(job.state())) return {"restoring", "being restored on " + host};
  return {"starting", "starting on " + host};
}

}  // namespace

Result<Job> find_job(State& state, JobId id) {
  if (const auto live = state.jobs.find(id); live != state.jobs.end()) return live->second;
  if (auto ended = state.ledger.job(id)) return *std::move(ended);
  if (const auto array = find_array(state, id)) {
    return fail("job {0} is an array; name one of its members, such as {0}_{1}", id,
                array->shape().indices(0).first());
  }
  return fail("there is no job {}; `gpurota queue` and `gpurota history` list the jobs", id);
}

const std::set<std::string>& funded_accounts(State& state) {
  if (state.now < state.funded_until) return state.funded;
  state.funded_until = state.now + kFundingLag;
  state.funded.clear();
  for (const policy::AccountFigures& figures : state.policy->accounts(state.now)) {
    if (figures.funded && state.budgets.is_leaf(figures.account)) state.funded.insert(figures.account);
  }
  return state.funded;
}

proto::JobState shown_state(const State& state, const Job& job) {
  return job.has_holding() && !state.reachable(job) ? proto::STATE_UNKNOWN : job.state();
}

std::optional<Standing> standing_of(const State& state, const Job& job) {
  if (proto::has_ended(job.state())) return Standing{"ended", job.reason()};
  const bool needs_host = job.has_holding() || job.cancelled() || portable_image(job) == nullptr;
  if (job.on_host() && needs_host && !state.reachable(job)) {
    return Standing{"unreachable",
                    fmt::format("{} is unreachable; the job was {} there, and {} when the host is back",
                                *state.unreachable_host(job), proto::name_of(job.state()),
                                job.cancelled() ? "is cancelled" : "goes on")};
  }
  if (job.cancelled()) return Standing{"stopping", job.asked_reason()};
  if (job.has_holding()) {
    const proto::Goal goal = job.assignment().goal();
    const bool gives_up = goal == proto::GOAL_YIELD || goal == proto::GOAL_PARK ||
                          goal == proto::GOAL_STORE || goal == proto::GOAL_EVACUATE;
    if (gives_up && !job.settled()) return Standing{"stopping", job.assignment().reason()};
    if (!job.holding().broken().empty()) return Standing{"stopping", job.holding().broken()};
    if (job.state() == proto::STATE_RUNNING) return std::nullopt;
    return standing_with_gpus(job);
  }
  if (is_held(job)) return Standing{"held", job.hold()};
  if (auto deferral = deferral_of(state, job)) return deferral;
  if (is_idle(job)) return Standing{"idle", why_idle(job)};
  if (const Seconds left = Seconds(job.retry_at()) - state.now; left > Seconds(0)) {
    const std::string count = job.retries_used() > 0
                                  ? fmt::format(" (retry {} of {})", job.retries_used(), job.spec().retries())
                                  : "";
    return Standing{
        "held", fmt::format("{}; it is tried again in {}{}", job.failure(), format_duration(left), count)};
  }
  if (awaits_others(state, job))
    return Standing{"held", fmt::format("it starts with the rest of job {}", job.spec().replica().job())};
  return std::nullopt;
}

proto::JobView brief_view(const State& state, const Job& job, const std::set<std::string>& funded) {
  proto::JobView view;
  view.set_id(job.id());
  *view.mutable_spec() = job.spec();
  view.set_state(shown_state(state, job));
  const auto standing = standing_of(state, job);
  view.set_reason(standing ? standing->reason : job.reason());
  if (view.reason().empty() && !standing && !job.has_holding()) view.set_reason("waiting for GPUs");
  view.set_host(job.host());
  if (job.has_exit_code()) view.set_exit_code(job.exit_code());
  if (job.holding().has_stint()) {
    *view.add_stints() = job.holding().stint();
  } else if (job.has_last_stint()) {
    *view.add_stints() = job.last_stint();
  }
  view.set_submitted(job.submitted());
  view.set_ended(job.ended());
  if (job.has_holding()) {
    view.set_allocated(is_charging(job.holding()));
  } else if (proto::has_ended(job.state())) {
    view.set_allocated(job.last_stint().window_s() > 0);
  } else {
    view.set_allocated(job.spec().min_runtime_s() > 0 && funded.contains(job.spec().account()));
  }
  view.set_held(is_held(job));
  *view.mutable_awaited() = awaited_by(state, job);
  view.set_idle(is_idle(job));
  view.set_ran_s(job.ran_s());
  *view.mutable_gpu_time() = gpu_time_with(job, job.holding().stint());
  view.set_restart_count(job.starts() > 0 ? job.starts() - 1 : 0);
  view.set_retries_used(job.retries_used());
  *view.mutable_obstacles() = job.obstacles();
  if (job.gang()) {
    proto::Obstacle& obstacle = *view.add_obstacles();
    obstacle.set_rung(proto::STATE_PARKED);
    obstacle.set_cause("it spans hosts, so it restarts from its own checkpoints");
  }
  *view.mutable_images() = job.images();
  *view.mutable_notes() = job.notes();
  *view.mutable_goodput() = goodput_of(state, job);
  if (const double lost = job.work().given_back_gpu_seconds(); lost > 0)
    view.add_notes(fmt::format("{} of GPU time was lost to hardware, and is not charged",
                               format_duration(Seconds(lost))));
  if (job.has_progress()) *view.mutable_progress() = job.progress();
  return view;
}

proto::JobView listed_view(State& state, const Job& job) {
  proto::JobView view = brief_view(state, job, funded_accounts(state));
  if (is_whole(job)) add_replicas(state, job, false, view);
  return view;
}

proto::JobView full_view(State& state, const Job& job) {
  proto::JobView view = brief_view(state, job, funded_accounts(state));
  view.clear_stints();
  for (proto::Stint& stint : state.ledger.stints(job.id(), kMostStintsShown))
    *view.add_stints() = std::move(stint);
  if (job.holding().has_stint()) *view.add_stints() = job.holding().stint();
  if (is_whole(job)) add_replicas(state, job, true, view);
  return view;
}

Result<proto::JobView> view_of(State& state, JobId id) {
  if (const auto array = find_array(state, id)) return array_view(state, *array);
  return full_view(state, TRY(find_job(state, id)));
}

}  // namespace gpurota::leader
