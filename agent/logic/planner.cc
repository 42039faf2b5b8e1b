// Chooses a job's next step: the preemption ladder, the window and the time limit.

#include <algorithm>

#include "agent/logic/job_images.h"
#include "agent/logic/planner.h"
#include "proto/names.h"

namespace gpurota::agent {

using Wake = Planner::Wake;

namespace {

/// A preempted job that cannot be parked in this many tries is requeued.
constexpr uint32_t kParkTries = 3;
constexpr Seconds kGrantRetry{1};
constexpr Seconds kAuditGap{0.5};

}  // namespace

Wake Planner::next() {
  if (const Wake due = next_dump_try(); due && *due <= now_.monotonic) job_.set_dump_failed(false);
  if (job_.arriving() && state() == proto::STATE_STORED) *job_.mutable_confinement() = facts_.confinement;
  publish_binding();
  if (job_.step() != proto::STEP_NONE) return std::nullopt;
  if (proto::has_ended(state())) {
    take_incarnation();
    return answer();
  }
  if (in_stint(job_) && !facts_.ruin.empty()) end_ruined();
  // In the middle of a checkpoint it is frozen, and could not act on a warning.
  if (job_.saving() != proto::STEP_NONE && !facts_.processes_gone) return go_on_saving();
  const bool cancelled = is_unsettled(job_) && order_.goal() == proto::GOAL_CANCEL;
  if (cancelled && job_.ending() != proto::ENDING_CANCEL && !facts_.processes_gone) return cancel();
  const bool may_run_again = job_.ending() == proto::ENDING_NONE || job_.ending() == proto::ENDING_REQUEUE;
  if (may_run_again && !facts_.processes_gone && time_left() && *time_left() <= Seconds(0)) {
    return warn(proto::ENDING_TIMEOUT,
                "it reached its time limit of " + format_duration(Seconds(spec().time_limit_s())));
  }
  if (job_.ending() != proto::ENDING_NONE) return go_on_ending();
  // A restored job can reach its end before it is unparked, and has had a stint all the same.
  if (status_.holds_gpus() && !in_stint(job_)) return go_on_starting();
  if (facts_.processes_gone) return go_on_ending();
  const Wake retry = is_unsettled(job_) ? pursue_goal() : std::nullopt;
  if (job_.step() != proto::STEP_NONE) return std::nullopt;
  const Wake leaving = facts_.stopping ? leave_host("its host was shut down", false) : std::nullopt;
  return job_.step() == proto::STEP_NONE ? earlier(earlier(retry, leaving), keep_watch()) : std::nullopt;
}

std::optional<Seconds> Planner::time_left() const {
  if (!in_stint(job_) || spec().time_limit_s() <= 0) return std::nullopt;
  return Seconds(spec().time_limit_s() - status_.ran_s()) - stint_time(job_, now_);
}

Wake Planner::earlier(Wake a, Wake b) { return a && b ? std::min(a, b) : (a ? a : b); }

Seconds Planner::window_left() const {
  return in_stint(job_) ? Seconds(job_.window_s()) - stint_time(job_, now_) : Seconds(0);
}

Wake Planner::backing_off() const {
  return now_.monotonic.count() < job_.retry_at() ? Wake(job_.retry_at()) : std::nullopt;
}

Wake Planner::start(proto::Step step) {
  start_unasked(step);
  serve_assignment();
  return std::nullopt;
}

void Planner::serve_assignment() {
  job_.set_step_revision(order_.revision());
  job_.set_step_goal(order_.goal());
}

Wake Planner::start_unasked(proto::Step step) {
  set_unasked_step(job_, step);
  return std::nullopt;
}

Wake Planner::answer() {
  settle(job_, order_.revision());
  return std::nullopt;
}

Wake Planner::decline(const Refusing& refusing) {
  refuse(job_, order_.revision(), facts_, refusing);
  return std::nullopt;
}

void Planner::take_incarnation() {
  status_.set_incarnation(std::max(status_.incarnation(), order_.incarnation()));
}

Wake Planner::keep_watch() {
  if (const auto cause = why_store_now()) {
    job_.set_cause(*cause);
    return store(false);
  }
  if (!in_stint(job_)) return next_dump_try();
  if (now_.monotonic.count() >= job_.inspect_at()) return start_unasked(proto::STEP_INSPECT);
  const Wake due = checkpoint_when_due();
  if (job_.step() != proto::STEP_NONE) return std::nullopt;
  const bool limited = time_left().value_or(Seconds(0)) > Seconds(0);
  const Wake wake = earlier(earlier(Seconds(job_.inspect_at()), due),
                            limited ? Wake(now_.monotonic + *time_left()) : std::nullopt);
  if (spec().gpu_memory_bytes() == 0) return wake;
  if (now_.monotonic.count() < job_.audit_at()) return earlier(wake, Seconds(job_.audit_at()));
  job_.set_audit_at((now_.monotonic + kAuditGap).count());
  return start_unasked(proto::STEP_AUDIT);
}

Wake Planner::warn(proto::Ending ending, const std::string& cause) {
  Seconds grace = grace_of(spec());
  // The long grace is for saving state that will be used again, on GPU time that is paid for.
  if (ending != proto::ENDING_REQUEUE || job_.window_s() <= 0)
    grace = std::min(grace, proto::kUnallocatedGrace);
  const double kill_at = (now_.monotonic + grace).count();
  const bool warned = job_.ending() != proto::ENDING_NONE;
  job_.set_kill_at(warned ? std::min(kill_at, job_.kill_at()) : kill_at);
  job_.set_retry_at(0);
  job_.set_ending(ending);
  job_.set_cause(cause);
  return warned ? go_on_ending() : start_unasked(proto::STEP_WARN);
}

Wake Planner::cancel() {
  take_incarnation();
  if (in_stint(job_)) return warn(proto::ENDING_CANCEL, order_.reason());
  cancel_at_once(job_, order_.reason());
  return std::nullopt;
}

void Planner::end_ruined() {
  job_.set_kill_at(0);
  job_.set_saving(proto::STEP_NONE);
  // One that has ended by itself is judged by its exit code.
  if (job_.ending() == proto::ENDING_REQUEUE ||
      (job_.ending() == proto::ENDING_NONE && !facts_.processes_gone)) {
    job_.set_ending(proto::ENDING_FAULT);
    job_.set_retry_at(0);
    job_.set_cause(facts_.ruin);
  }
}

Wake Planner::go_on_ending() {
  if (const Wake later = backing_off()) return later;
  // The leader takes back a grace period that has begun when a replacement needs the GPUs.
  const bool has_no_grace = spec().has_grace_s() && spec().grace_s() == 0;
  if (facts_.processes_gone || has_no_grace || now_.monotonic.count() >= job_.kill_at())
    return start_unasked(proto::STEP_REAP);
  return earlier(Seconds(job_.kill_at()), keep_watch());
}

Wake Planner::go_on_starting() {
  if (!facts_.ruin.empty()) {
    status_.set_holds_gpus(false);
    if (order_.goal() == proto::GOAL_RUN) decline({"started", facts_.ruin, kGrantRetry});
    return now_.monotonic;
  }
  const bool stored = state() == proto::STATE_STORED;
  if (const auto misfit = state() == proto::STATE_PENDING ? std::nullopt : why_not_here()) {
    status_.set_holds_gpus(false);
    status_.set_reason(*misfit);
    if (order_.goal() == proto::GOAL_RUN)
      decline({.what = "resumed", .why = *misfit, .needs_owner = true, .wrong_host = true});
    return now_.monotonic;
  }
  if (stored && !keeps_locally(job_, job_.image())) {
    start_unasked(proto::STEP_FETCH);
  } else if (stored && must_move(job_) && !can_move()) {
    // It has fallen back on an image from other GPUs.
    status_.set_holds_gpus(false);
    if (order_.goal() == proto::GOAL_RUN)
      decline({"resumed", "it can continue only on the GPUs that it left"});
    return now_.monotonic;
  } else if (state() == proto::STATE_PARKED) {
    const bool risky = must_move(job_) && !facts_.moves_proven && !job_.image_is_current();
    start_unasked(risky ? proto::STEP_DUMP : proto::STEP_UNPARK);
  } else {
    if (state() == proto::STATE_PENDING && !is_adopted(job_))
      *job_.mutable_confinement() = facts_.confinement;
    job_.set_life(job_.life() + 1);
    start_unasked(state() == proto::STATE_PENDING ? proto::STEP_LAUNCH : proto::STEP_RESTORE);
  }
  if (order_.goal() == proto::GOAL_RUN && order_.incarnation() == status_.incarnation()) serve_assignment();
  return std::nullopt;
}

Wake Planner::pursue_goal() {
  if (order_.goal() == proto::GOAL_RUN) return run();
  take_incarnation();
  switch (order_.goal()) {
    case proto::GOAL_YIELD:
      return in_stint(job_) ? yield() : answer();
    case proto::GOAL_PAUSE:
      return state() == proto::STATE_RUNNING ? start(proto::STEP_PAUSE) : answer();
    case proto::GOAL_PARK:
    case proto::GOAL_STORE:
      return suspend();
    case proto::GOAL_CHECKPOINT:
      return checkpoint();
    case proto::GOAL_EVACUATE:
      return evacuate();
    default:
      return decline({"handled as the leader asks", "the agent is from an earlier release"});
  }
}

Wake Planner::run() {
  if (order_.incarnation() <= status_.incarnation()) {
    return state() == proto::STATE_PAUSED ? start(proto::STEP_UNPAUSE) : answer();
  }
  if (in_stint(job_)) return decline({"given GPUs", "it still holds others", kGrantRetry});
  take_incarnation();
  if (facts_.stopping) return decline({"started", "its host is shutting down", kGrantRetry});
  if (!facts_.cannot_grant.empty()) return decline({"started", facts_.cannot_grant, kGrantRetry});
  const auto& former = status_.former_gpus();
  if (waits_for_former_gpus() &&
      !std::is_permutation(former.begin(), former.end(), order_.gpus().begin(), order_.gpus().end())) {
    return decline({"resumed", "it can continue only on the GPUs that it left"});
  }
  status_.set_holds_gpus(true);
  *job_.mutable_gpus() = order_.gpus();
  job_.set_window_s(order_.window_s());
  *job_.mutable_acquired() = moment_of(now_);
  // Damage that is found from now on may have come about on this host's disk.
  for (proto::KeptImage& image : *job_.mutable_images()) image.set_fetched(false);
  return go_on_starting();
}

std::optional<std::string> Planner::why_not_park() const {
  if (is_gang(job_)) return "it runs on several hosts";
  if (!facts_.abilities.park()) return "this host cannot park jobs (`gpurota doctor` says why)";
  if (const proto::Obstacle* obstacle = obstacle_to(job_, proto::STATE_PARKED)) return obstacle->cause();
  return std::nullopt;
}

Wake Planner::yield() {
  if (const Seconds left = window_left(); left > Seconds(0))
    return decline({"preempted", "it is protected for another " + format_duration(left), left});
  return give_way(order_.reason(), false, true);
}

Wake Planner::give_way(const std::string& reason, bool to_store, bool asked) {
  if (spec().on_preempt() == proto::ON_PREEMPT_CANCEL) return warn(proto::ENDING_CANCEL, reason);
  if (spec().on_preempt() == proto::ON_PREEMPT_REQUEUE) return warn(proto::ENDING_REQUEUE, reason);
  std::optional<std::string> hindrance = why_not_park();
  if (!hindrance && job_.park_failures() >= kParkTries) hindrance = job_.cause();
  if (!hindrance && to_store) hindrance = why_not_store();
  if (hindrance) {
    // Nobody knows how to start an adopted process again.
    return warn(
        is_adopted(job_) ? proto::ENDING_CANCEL : proto::ENDING_REQUEUE,
        fmt::format("{}; it could not be {}: {}", reason, to_store ? "stored" : "parked", *hindrance));
  }
  if (const Wake later = backing_off()) return later;
  job_.set_cause(reason);
  if (asked) return start(proto::STEP_PARK);
  start_unasked(proto::STEP_PARK);
  job_.set_step_goal(proto::GOAL_EVACUATE);
  return std::nullopt;
}

Wake Planner::suspend() {
  const bool to_store = order_.goal() == proto::GOAL_STORE;
  if (!has_processes(job_)) return answer();
  if (const auto never = to_store ? why_never_store() : std::nullopt) return decline({"stored", *never});
  job_.set_cause(order_.reason());
  if (!in_stint(job_)) return to_store ? store(true) : answer();
  if (const auto hindrance = why_not_park()) return decline({to_store ? "stored" : "parked", *hindrance});
  return start(proto::STEP_PARK);
}

std::optional<Seconds> plan(proto::JobRecord& job, const Facts& facts, const Now& now) {
  const Wake wake = Planner(job, facts, now).next();
  publish_images(job);
  return wake;
}

void cancel_at_once(proto::JobRecord& job, const std::string& reason) {
  job.set_ending(proto::ENDING_CANCEL);
  job.set_kill_at(0);
  job.set_retry_at(0);
  job.set_cause(reason);
  job.set_step(proto::STEP_REAP);
}

}  // namespace gpurota::agent
