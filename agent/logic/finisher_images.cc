// What the outcome of a dump, a fetch, a restore or a checkpoint means for a job.

#include <algorithm>
#include <cmath>

#include "agent/logic/finisher.h"
#include "agent/logic/job_images.h"
#include "agent/logic/job_record.h"
#include "proto/spare_copy.h"

namespace gpurota::agent {

namespace {

using Kind = ckpt::Setback::Kind;

/// After this many, a job that cannot get back onto its GPUs from a checkpoint stops paying for them.
constexpr uint32_t kReturnTries = 5;
/// A dump that fails can fill the disk for a while, so the pause doubles.
constexpr Seconds kShortestDumpPause{30};
constexpr Seconds kLongestDumpPause{1800};

}  // namespace

void Finisher::keep_image() {
  proto::ImageInfo info = outcome_.image;
  info.set_number(job_.dumps());
  info.set_made(outcome_.at.unix_time);
  info.set_ran_s(status_.ran_s() + stint_time(job_, outcome_.at).count());
  job_.set_saved_ran_s(info.ran_s());
  add_image(job_, std::move(info));
  job_.mutable_images(0)->mutable_notes()->Assign(outcome_.image_notes.begin(), outcome_.image_notes.end());
  job_.mutable_images(0)->set_checkpoint(in_stint(job_) || job_.step_goal() == proto::GOAL_CHECKPOINT);
  job_.set_image_is_current(true);
  job_.set_image_is_stale(false);
  job_.set_freshly_restored(false);
  job_.set_dump_failed(false);
  job_.set_dump_failures(0);
  job_.clear_save_trouble();
}

void Finisher::dumped() {
  keep_image();
  // An image made for a checkpoint, or only to make a move safe, leaves the job where it is.
  if (!status_.holds_gpus() && job_.step_goal() != proto::GOAL_CHECKPOINT)
    end_processes(proto::ENDING_STORE, job_.cause());
}

void Finisher::dump_failed(const ckpt::Setback& setback) {
  const Seconds pause = std::min(kShortestDumpPause * std::exp2(job_.dump_failures()), kLongestDumpPause);
  job_.set_dump_retry_at((now_.monotonic + pause).count());
  job_.set_dump_failures(job_.dump_failures() + 1);
  job_.set_dump_failed(true);
  job_.set_stint_ends_in_store(false);
  if (status_.holds_gpus())
    return give_up_start("it needs an image before it can move, and " + setback.message, false);
  if (job_.step_goal() == proto::GOAL_CHECKPOINT) return decline("checkpointed", setback.message);
  if (job_.step_goal() == proto::GOAL_STORE) return decline("stored", setback.message);
  // With an obstacle known, a job that has to leave is now requeued.
  if (job_.step_goal() == proto::GOAL_EVACUATE && obstacle_to(job_, proto::STATE_STORED) == nullptr)
    return decline("stored", setback.message, kStartRetry);
  add_notice(job_, "it could not be stored: " + setback.message);
}

void Finisher::fetched() {
  proto::KeptImage& image = *job_.mutable_images(0);
  image.mutable_info()->set_local(true);
  image.set_fetched(true);
  *image.mutable_parked() = *job_.mutable_image_parked() = *job_.mutable_parked() = outcome_.parked;
}

/// An image of the job as it last ran is worth waiting for its owner, and so is a checkpoint: a share that is
/// not mounted yet, or a port that is taken, must not cost it. What an earlier store left was only a second
/// chance.
void Finisher::restore_failed(proto::Step step, const ckpt::Setback& setback) {
  if (setback.image_damaged) return pass_over_damage(step, setback.message);
  const bool lasting = setback.kind == Kind::kLasting;
  const bool relied_on =
      job_.arriving() || job_.images(0).checkpoint() || job_.assignment().spec().checkpoint_every_s() > 0;
  const bool worth_waiting = !job_.image_is_stale() || (relied_on && !setback.image_outgrown);
  if (setback.wrong_host && worth_waiting) {
    status_.set_holds_gpus(false);
    status_.set_reason(setback.message);
    return refuse(job_, job_.step_revision(), facts_, {"resumed", setback.message, kStartRetry, true, true});
  }
  if (!lasting || worth_waiting) return give_up_start(setback.message, lasting);
  requeue(proto::ENDED_BY_FAULT,
          "its last image cannot be restored: " + setback.message + "; it starts again");
}

void Finisher::return_to_image(proto::EndedBy rung, const std::string& cause) {
  const std::string reason = cause + "; it goes on from its last image";
  release_gpus(rung, reason);
  *job_.mutable_parked() = job_.image_parked();
  job_.set_image_is_stale(!job_.image_is_current() || job_.image_is_stale());
  job_.set_image_is_current(true);
  enter(proto::STATE_STORED, reason);
}

bool Finisher::has_recent_checkpoint() const {
  const proto::JobSpec& spec = job_.assignment().spec();
  return spec.checkpoint_every_s() > 0 && spec.on_preempt() != proto::ON_PREEMPT_REQUEUE &&
         job_.image() != 0 && job_.save_trouble().empty();
}

void Finisher::pass_over_damage(proto::Step step, const std::string& damage) {
  const uint64_t number = job_.image();
  const std::string cause = fmt::format("image {} is damaged: {}", number, damage);
  if (step == proto::STEP_FETCH && job_.arriving() && proto::has_spare_copy(job_.assignment(), number)) {
    status_.set_holds_gpus(false);
    status_.set_reason(cause);
    return refuse(job_, job_.step_revision(), facts_, {.what = "resumed", .why = cause, .wrong_host = true});
  }
  // A copy that matched its digest a moment ago was damaged before it was shared.
  if (step == proto::STEP_FETCH || job_.images(0).fetched()) lose_copy(job_, number, Tier::kShared);
  lose_copy(job_, number, Tier::kLocal);
  if (job_.images().empty()) {
    add_notice(job_, cause + "; it starts again");
    return start_over(cause);
  }
  add_notice(job_, job_.image() == number ? cause + "; its copy in the shared tier is used"
                                          : fmt::format("{}; it goes on from image {}", cause, job_.image()));
}

void Finisher::go_on_saving(proto::Step step) {
  const ckpt::Attempt& setback = outcome_.setback;
  if (step == proto::STEP_PARK) {
    if (setback || outcome_.exit_code) {
      job_.set_save_trouble(setback ? setback->message : "it ended first");
      return end_saving();
    }
    *job_.mutable_parked() = outcome_.parked;
    return job_.set_saving(proto::STEP_DUMP);
  }
  if (step == proto::STEP_DUMP) {
    setback ? job_.set_save_trouble(setback->message) : keep_image();
    return job_.set_saving(proto::STEP_UNPARK);
  }
  if (!setback || outcome_.thawed) job_.set_image_is_current(false);
  if (!setback) {
    job_.clear_parked();
    return end_saving();
  }
  job_.set_park_failures(job_.park_failures() + 1);
  if (job_.park_failures() < kReturnTries) return job_.set_retry_at((now_.monotonic + kStepRetry).count());
  const std::string reason = "it could not return to its GPUs after a checkpoint: " + setback->message;
  release_gpus(proto::ENDED_BY_PARK, reason);
  enter(proto::STATE_PARKED, reason);
  end_saving();
}

void Finisher::end_saving() {
  job_.set_saving(proto::STEP_NONE);
  job_.set_park_failures(0);
  // The gap is counted from now, so the job makes progress however long a checkpoint takes.
  job_.set_saved_ran_s(status_.ran_s() + stint_time(job_, now_).count());
  if (job_.save_trouble().empty()) return settle(job_, job_.step_revision());
  decline("checkpointed", job_.save_trouble());
}

}  // namespace gpurota::agent
