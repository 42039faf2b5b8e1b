// What a step's outcome means for a job: its state, its stints, and the answer to its assignment.

#include <algorithm>

#include "agent/logic/finisher.h"
#include "agent/logic/job_images.h"
#include "agent/logic/job_record.h"
#include "proto/names.h"

namespace gpurota::agent {

namespace {

using Kind = ckpt::Setback::Kind;

constexpr int kKilled = 128 + 9;
/// How long a launcher may take to give up once one of its workers has died.
constexpr Seconds kLauncherPatience{60};
constexpr uint32_t kImageTries = 2;
/// Inspections come quickly at first, while a job is setting itself up. Each one also saves the record, which
/// bounds the GPU time that a power cut can leave uncharged.
constexpr Seconds kFirstInspection{1};
constexpr Seconds kLongestInspectionGap{60};

}  // namespace

void Finisher::finish() {
  const proto::Step step = job_.step();
  job_.set_step(proto::STEP_NONE);
  if (outcome_.obstacles)
    status_.mutable_obstacles()->Assign(outcome_.obstacles->begin(), outcome_.obstacles->end());
  if (in_stint(job_)) add_use();
  if (outcome_.process_vanished) {
    job_.set_suspect_until_ran_s(status_.ran_s() + (stint_time(job_, now_) + kLauncherPatience).count());
  }
  // Whatever this park has taken off the GPUs must never become an image.
  if (step == proto::STEP_PARK && !facts_.ruin.empty() && !outcome_.exit_code) {
    job_.set_saving(proto::STEP_NONE);
    return end_processes(proto::ENDING_FAULT, facts_.ruin);
  }
  if (step == job_.saving() && !(outcome_.setback && outcome_.setback->kind == Kind::kLost))
    return go_on_saving(step);
  job_.set_saving(proto::STEP_NONE);
  if (outcome_.setback) return failed(step, *outcome_.setback);
  switch (step) {
    case proto::STEP_LAUNCH:
      status_.set_starts(status_.starts() + 1);
      return begin_stint();
    case proto::STEP_UNPARK:
      return begin_stint();
    case proto::STEP_PAUSE:
      return enter(proto::STATE_PAUSED, job_.assignment().reason());
    case proto::STEP_UNPAUSE:
      return enter(proto::STATE_RUNNING, "");
    case proto::STEP_PARK:
      return parked();
    case proto::STEP_DUMP:
      return dumped();
    case proto::STEP_FETCH:
      return fetched();
    case proto::STEP_RESTORE:
      job_.set_freshly_restored(true);
      return enter(proto::STATE_PARKED, "it is being restored");
    case proto::STEP_WARN:
      return warned();
    case proto::STEP_REAP:
      return reaped();
    case proto::STEP_AUDIT:
      return;
    default:
      return schedule_inspection();
  }
}

void Finisher::enter(proto::JobState state, const std::string& reason) {
  status_.set_state(state);
  status_.set_reason(reason);
}

void Finisher::add_use() {
  proto::Stint& stint = *status_.mutable_stints()->rbegin();
  const SliceUse& use = outcome_.use;
  stint.set_sliced_s(stint.sliced_s() + use.sliced.count());
  if (use.busy) stint.set_busy_s(stint.busy_s() + use.busy->count());
  if (use.first_kernel && !stint.has_first_kernel_s()) stint.set_first_kernel_s(use.first_kernel->count());
}

void Finisher::schedule_inspection() {
  job_.set_inspect_at(
      (now_.monotonic + std::clamp(stint_time(job_, now_), kFirstInspection, kLongestInspectionGap)).count());
}

void Finisher::begin_stint() {
  *job_.mutable_began() = moment_of(outcome_.at);
  proto::Stint& stint = *status_.add_stints();
  stint.set_incarnation(status_.incarnation());
  stint.set_host(facts_.host);
  *stint.mutable_gpus() = job_.gpus();
  stint.set_acquired(job_.acquired().unix_s());
  stint.set_began(outcome_.at.unix_time);
  stint.set_window_s(job_.window_s());
  stint.set_weight(weight_of(job_.assignment().spec()));
  enter(proto::STATE_RUNNING, "");
  job_.clear_parked();
  job_.set_image_is_current(false);
  job_.set_freshly_restored(false);
  job_.set_image_failures(0);
  job_.set_park_failures(0);
  job_.set_dump_failed(false);
  job_.set_dump_failures(0);
  job_.set_arriving(false);
  job_.set_window_cut(false);
  schedule_inspection();
}

void Finisher::release_gpus(proto::EndedBy rung, const std::string& reason) {
  status_.set_holds_gpus(false);
  if (!in_stint(job_)) return;
  proto::Stint& stint = *status_.mutable_stints()->rbegin();
  stint.set_ran_s(stint_time(job_, outcome_.at).count());
  // A job that ended while no agent was there to see it is not charged for the wait.
  const bool exited = rung == proto::ENDED_BY_EXIT || (outcome_.exit_code && rung != proto::ENDED_BY_FAULT);
  const Now& released = exited ? outcome_.at : now_;
  stint.set_held_s(std::max(job_.began().monotonic_s() + stint.ran_s(), released.monotonic.count()) -
                   job_.acquired().monotonic_s());
  stint.set_stopped(std::max(stint.began(), outcome_.at.unix_time));
  stint.set_released(std::max(stint.stopped(), released.unix_time));
  stint.set_ended_by(rung);
  stint.set_reason(reason);
  if (rung == proto::ENDED_BY_FAULT && !facts_.ruin.empty()) stint.set_hardware_fault(true);
  if (job_.window_cut() && rung != proto::ENDED_BY_EXIT)
    stint.set_window_cut_s(std::max(0.0, stint.window_s() - stint.ran_s()));
  status_.set_ran_s(status_.ran_s() + stint.ran_s());
}

void Finisher::parked() {
  // It ended first, and is about to be reaped.
  if (outcome_.exit_code) return;
  release_gpus(proto::ENDED_BY_PARK, job_.cause());
  enter(proto::STATE_PARKED, job_.cause());
  *job_.mutable_parked() = outcome_.parked;
  job_.set_stint_ends_in_store(job_.step_goal() == proto::GOAL_STORE ||
                               job_.step_goal() == proto::GOAL_EVACUATE);
}

void Finisher::warned() {
  if (!outcome_.exit_code) return enter(proto::STATE_RUNNING, "it has been told to end: " + job_.cause());
  job_.set_ending(proto::ENDING_NONE);
}

void Finisher::end_processes(proto::Ending ending, const std::string& cause) {
  job_.set_ending(ending);
  job_.set_kill_at(0);
  job_.set_retry_at(0);
  job_.set_cause(cause);
}

void Finisher::end_job(proto::JobState state, proto::EndedBy rung, int exit_code, const std::string& reason) {
  release_gpus(rung, reason);
  enter(state, reason);
  status_.set_exit_code(exit_code);
  drop_image();
}

void Finisher::drop_image() {
  drop_images(job_);
  job_.set_arriving(false);
  job_.set_saved_ran_s(status_.ran_s());
  job_.clear_parked();
  status_.clear_obstacles();
}

void Finisher::requeue(proto::EndedBy rung, const std::string& reason) {
  release_gpus(rung, reason);
  enter(proto::STATE_PENDING, reason);
  drop_image();
}

void Finisher::reaped() {
  const proto::Ending ending = job_.ending();
  const std::string cause = job_.cause();
  job_.set_ending(proto::ENDING_NONE);
  if (ending == proto::ENDING_STORE) return stored(cause);
  if (ending == proto::ENDING_REQUEUE && has_recent_checkpoint())
    return return_to_image(proto::ENDED_BY_REQUEUE, cause);
  if (ending == proto::ENDING_REQUEUE) return requeue(proto::ENDED_BY_REQUEUE, cause);
  if (ending == proto::ENDING_CANCEL) {
    return end_job(proto::STATE_CANCELLED, proto::ENDED_BY_CANCEL, proto::kExitCancelled, cause);
  }
  if (ending == proto::ENDING_TIMEOUT) {
    return end_job(proto::STATE_TIMEOUT, proto::ENDED_BY_TIMEOUT, proto::kExitTimeLimit, cause);
  }
  if (ending == proto::ENDING_EVICT)
    return end_job(proto::STATE_FAILED, proto::ENDED_BY_FAULT, kKilled, cause);
  if (ending == proto::ENDING_FAULT) return fall_back(cause);
  if (is_adopted(job_)) {
    end_job(proto::STATE_COMPLETED, proto::ENDED_BY_EXIT, 0, "it ended, and only its parent knows how");
    return status_.clear_exit_code();
  }
  if (!facts_.ruin.empty() && outcome_.exit_code != 0) return fall_back(facts_.ruin);
  if (!outcome_.exit_code) return fall_back("its processes were killed from outside");
  const int code = *outcome_.exit_code;
  if (code != 0 && status_.ran_s() + stint_time(job_, outcome_.at).count() < job_.suspect_until_ran_s()) {
    return fall_back(
        fmt::format("it exited with code {} after a process died during a call of the driver", code));
  }
  const bool explained = code != 0 && !facts_.own_fault.empty();
  end_job(code == 0 ? proto::STATE_COMPLETED : proto::STATE_FAILED, proto::ENDED_BY_EXIT, code,
          fmt::format("it exited with code {}{}", code, explained ? " after " + facts_.own_fault : ""));
}

void Finisher::stored(const std::string& reason) {
  enter(proto::STATE_STORED, reason);
  if (job_.stint_ends_in_store()) status_.mutable_stints()->rbegin()->set_ended_by(proto::ENDED_BY_STORE);
  job_.set_stint_ends_in_store(false);
}

void Finisher::fall_back(const std::string& cause) {
  job_.set_stint_ends_in_store(false);
  job_.set_suspect_until_ran_s(0);
  if (job_.image_failures() >= kImageTries) drop_newest_image(job_);
  if (job_.image() != 0) {
    return_to_image(proto::ENDED_BY_FAULT, cause);
  } else {
    start_over(cause);
  }
  // Whoever asked for a suspension must hear that it cost the job its state.
  if (const proto::Goal goal = job_.assignment().goal();
      goal == proto::GOAL_PARK || goal == proto::GOAL_STORE) {
    refuse(job_, job_.assignment().revision(), facts_, {"suspended intact", status_.reason()});
  } else if (goal == proto::GOAL_CHECKPOINT) {
    refuse(job_, job_.assignment().revision(), facts_, {"checkpointed", status_.reason()});
  }
}

void Finisher::start_over(const std::string& cause) {
  if (job_.assignment().spec().on_preempt() == proto::ON_PREEMPT_CANCEL || is_adopted(job_))
    return end_job(proto::STATE_FAILED, proto::ENDED_BY_FAULT, proto::kExitOwnFailure, cause);
  requeue(proto::ENDED_BY_FAULT, cause + "; it starts again");
}

void Finisher::decline(std::string_view what, const std::string& why, Seconds retry_after, bool needs_owner) {
  refuse(job_, job_.step_revision(), facts_, {what, why, retry_after, needs_owner});
}

void Finisher::give_up_start(const std::string& why, bool needs_owner) {
  status_.set_holds_gpus(false);
  status_.set_reason(why);
  decline(status_.state() == proto::STATE_PENDING ? "started" : "resumed", why, kStartRetry, needs_owner);
}

void Finisher::failed(proto::Step step, const ckpt::Setback& setback) {
  if (outcome_.move_refused) {
    job_.set_move_failures(job_.move_failures() + 1);
  } else if (step == proto::STEP_UNPARK && setback.kind == Kind::kLost && job_.freshly_restored()) {
    job_.set_image_failures(job_.image_failures() + 1);
  }
  if (setback.kind == Kind::kLost && step != proto::STEP_REAP)
    return end_processes(proto::ENDING_FAULT, setback.message);
  switch (step) {
    case proto::STEP_LAUNCH:
      if (setback.kind != Kind::kLasting) return give_up_start(setback.message, false);
      return end_job(proto::STATE_FAILED, proto::ENDED_BY_FAULT, proto::kExitOwnFailure,
                     "it could not be started: " + setback.message);
    case proto::STEP_FETCH:
    case proto::STEP_RESTORE:
      return restore_failed(step, setback);
    case proto::STEP_UNPARK:
      if (outcome_.thawed || job_.freshly_restored()) job_.set_image_is_current(false);
      return give_up_start(setback.message, false);
    case proto::STEP_PAUSE:
      return decline("paused", setback.message);
    case proto::STEP_UNPAUSE:
      return decline("resumed", setback.message, kStartRetry);
    case proto::STEP_PARK:
      return park_failed(setback);
    case proto::STEP_AUDIT:
      return end_processes(proto::ENDING_EVICT, "it was evicted: " + setback.message);
    case proto::STEP_DUMP:
      return dump_failed(setback);
    default:
      job_.set_retry_at((now_.monotonic + kStepRetry).count());
      return schedule_inspection();
  }
}

void Finisher::park_failed(const ckpt::Setback& setback) {
  if (job_.step_goal() != proto::GOAL_YIELD && job_.step_goal() != proto::GOAL_EVACUATE) {
    return decline(job_.step_goal() == proto::GOAL_STORE ? "stored" : "parked", setback.message);
  }
  job_.set_cause(setback.message);
  job_.set_retry_at((now_.monotonic + kStepRetry).count());
  if (setback.kind == Kind::kShortOfMemory && facts_.memory_coming) return;
  job_.set_park_failures(setback.kind == Kind::kLasting ? UINT32_MAX : job_.park_failures() + 1);
}

void finish_step(proto::JobRecord& job, const Outcome& outcome, const Facts& facts, const Now& now) {
  Finisher(job, outcome, facts, now).finish();
  publish_images(job);
}

void recover_from_reboot(proto::JobRecord& job, const Outcome& remains, const Facts& facts) {
  const bool launching = job.step() == proto::STEP_LAUNCH;
  const bool with_driver = job.step() == proto::STEP_PARK || job.step() == proto::STEP_UNPARK;
  job.set_step(proto::STEP_NONE);
  job.set_retry_at(0);
  job.set_kill_at(0);
  job.set_saving(proto::STEP_NONE);
  if (!has_processes(job)) {
    // It may have run, so its next start is not its first.
    if (launching) job.mutable_status()->set_starts(job.status().starts() + 1);
    job.mutable_status()->set_holds_gpus(false);
    return;
  }
  Facts after = facts;
  // A call of the driver can kill its target, and nobody was left to find out whether it had.
  if (job.ending() == proto::ENDING_NONE && (!remains.exit_code || (with_driver && remains.exit_code != 0))) {
    job.set_ending(proto::ENDING_FAULT);
    job.set_cause("its host was restarted");
  }
  if (job.ending() == proto::ENDING_FAULT) after.ruin = job.cause();
  Outcome outcome = remains;
  outcome.at = {job.saved().unix_s(), Seconds(job.saved().monotonic_s())};
  job.set_step(proto::STEP_REAP);
  finish_step(job, outcome, after, outcome.at);
}

}  // namespace gpurota::agent
