// Chooses the steps that make or need an image: stores, checkpoints, and leaving or reaching a host.

#include "agent/logic/job_images.h"
#include "agent/logic/planner.h"

namespace gpurota::agent {

using Wake = Planner::Wake;

namespace {

/// One for each form of GPU pairs.
constexpr uint32_t kMoveTries = 2;
constexpr Seconds kShareRetry{2};

std::string why_not_shared(const proto::JobRecord& job) {
  if (!is_copy_stuck(job)) return job.share_trouble();
  if (job.images(0).damage().empty())
    return job.share_trouble() +
           "; once the share is mended, `gpurota images verify` on this host tries again";
  const std::string way_out = job.images_size() < 2
                                  ? "it has no earlier one"
                                  : fmt::format("`gpurota images drop {} {}` goes back to the one before",
                                                job.status().job(), job.image());
  return fmt::format("its image is damaged: {}; {}", job.images(0).damage(), way_out);
}

}  // namespace

bool Planner::can_move() const {
  const bool safe = facts_.moves_proven || job_.image_is_current() || can_be_stored(job_, facts_.abilities);
  // One that has fallen back on an image from another host has no GPUs here to wait for, so it keeps trying.
  const bool is_stranded = !job_.arriving() && !job_.parked().host_gpus().empty();
  const bool may_try = job_.move_failures() < kMoveTries || is_stranded;
  const bool movable = job_.parked().processes().empty() || (facts_.abilities.move() && safe && may_try);
  return !names_its_gpus(job_) && movable;
}

bool Planner::has_former_gpus() const {
  return (state() == proto::STATE_PARKED || state() == proto::STATE_STORED) && !job_.arriving();
}

bool Planner::waits_for_former_gpus() const { return has_former_gpus() && !can_move(); }

bool Planner::checkpoint_names_gpus() const {
  return in_stint(job_) && !job_.images().empty() && names_its_gpus(job_);
}

void Planner::publish_binding() {
  status_.set_bound_to_gpus(waits_for_former_gpus() || checkpoint_names_gpus());
  status_.clear_former_gpus();
  if (!has_former_gpus()) return;
  for (const proto::GpuUse& use : job_.parked().gpus()) status_.add_former_gpus(use.gpu());
}

Wake Planner::next_dump_try() const {
  // A shutdown tries once, and reports the jobs that are left.
  const bool waits = job_.dump_failed() && state() == proto::STATE_PARKED && !facts_.stopping;
  return waits ? Wake(job_.dump_retry_at()) : std::nullopt;
}

std::optional<std::string> Planner::why_not_here() const {
  const proto::KeptImage* image = newest_image(job_);
  if (state() == proto::STATE_STORED && image != nullptr && !image->info().local() &&
      image->info().tier() != facts_.tier) {
    return "its image is in a shared tier that this host does not have";
  }
  if (state() == proto::STATE_STORED && !facts_.misfit.empty()) return facts_.misfit;
  if (!job_.arriving()) return std::nullopt;
  if (!facts_.abilities.store() || !job_.confinement().namespaces() || !job_.confinement().device_filter())
    return "this host cannot take in a stored job (`gpurota doctor` says why)";
  if (must_move(job_) && !can_move()) return "this host's driver cannot move it to these GPUs";
  return std::nullopt;
}

std::optional<std::string> Planner::why_never_store() const {
  if (is_adopted(job_)) return "it was not started by gpurota";
  if (is_gang(job_)) return "it runs on several hosts";
  if (!facts_.abilities.store() || !job_.confinement().namespaces())
    return "this host cannot store jobs (`gpurota doctor` says why)";
  return std::nullopt;
}

std::optional<std::string> Planner::why_not_store() const {
  if (auto never = why_never_store()) return never;
  if (const proto::Obstacle* obstacle = obstacle_to(job_, proto::STATE_STORED)) return obstacle->cause();
  return std::nullopt;
}

Wake Planner::store(bool asked) {
  const proto::KeptImage* image = newest_image(job_);
  if (!job_.image_is_current() || image == nullptr)
    return asked ? start(proto::STEP_DUMP) : start_unasked(proto::STEP_DUMP);
  job_.set_ending(proto::ENDING_STORE);
  job_.set_kill_at(0);
  return asked ? start(proto::STEP_REAP) : start_unasked(proto::STEP_REAP);
}

std::optional<std::string> Planner::why_store_now() const {
  if (!can_be_stored(job_, facts_.abilities)) return std::nullopt;
  if (facts_.memory_wanted) return "the host needed the memory that it held while parked";
  if (job_.arriving() && !can_move()) return "this host's driver cannot move it to its GPUs";
  return std::nullopt;
}

Wake Planner::leave_host(const std::string& reason, bool asked) {
  if (in_stint(job_)) {
    job_.set_window_cut(true);
    return give_way(reason, true, asked);
  }
  if (!has_processes(job_)) return std::nullopt;
  const auto hindrance = job_.image_is_current() ? std::nullopt : why_not_store();
  if (!hindrance) {
    job_.set_cause(reason);
    // A dump that fails for want of room is no reason to kill a job. Whoever asked hears of it, and asks
    // again.
    return !asked && job_.dump_failed() ? std::nullopt : store(asked);
  }
  // It has no GPUs on which to act on a warning.
  const bool is_over = spec().on_preempt() == proto::ON_PREEMPT_CANCEL && job_.images().empty();
  job_.set_ending(is_adopted(job_) || is_over ? proto::ENDING_CANCEL : proto::ENDING_FAULT);
  job_.set_kill_at(0);
  job_.set_cause(fmt::format("{}; it could not be stored: {}", reason, *hindrance));
  return start_unasked(proto::STEP_REAP);
}

Wake Planner::evacuate() {
  if (const Seconds left = window_left(); left > Seconds(0) && !order_.cuts_window() && !facts_.stopping)
    return decline({"moved", "it is protected for another " + format_duration(left), left});
  if (has_processes(job_)) return leave_host(order_.reason(), true);
  const proto::KeptImage* image = newest_image(job_);
  if (image == nullptr || facts_.tier.empty() || is_shared(image->info())) return answer();
  if ((job_.share_trouble().empty() && image->damage().empty()) || job_.sharing() != 0) return std::nullopt;
  return decline({"copied to the shared tier", why_not_shared(job_), kShareRetry, is_copy_stuck(job_)});
}

Wake Planner::checkpoint() {
  if (state() == proto::STATE_STORED || (state() == proto::STATE_PARKED && job_.image_is_current()))
    return answer();
  if (!has_processes(job_)) return decline({"checkpointed", "it has not started"});
  // Obstacles are looked for afresh by the steps themselves.
  auto hindrance = why_never_store();
  if (!hindrance && in_stint(job_)) hindrance = why_not_park();
  if (hindrance) return decline({"checkpointed", *hindrance});
  if (!in_stint(job_)) return start(proto::STEP_DUMP);
  job_.set_saving(proto::STEP_PARK);
  return start(proto::STEP_PARK);
}

Wake Planner::checkpoint_when_due() {
  if (spec().checkpoint_every_s() <= 0 || state() != proto::STATE_RUNNING ||
      job_.ending() != proto::ENDING_NONE) {
    return std::nullopt;
  }
  const Seconds ran = Seconds(status_.ran_s()) + stint_time(job_, now_);
  const Seconds left = Seconds(job_.saved_ran_s() + spec().checkpoint_every_s()) - ran;
  if (left > Seconds(0)) return now_.monotonic + left;
  auto hindrance = why_not_store();
  if (!hindrance) hindrance = why_not_park();
  if (hindrance) {
    job_.set_save_trouble(*hindrance);
    job_.set_saved_ran_s(ran.count());
    return now_.monotonic + Seconds(spec().checkpoint_every_s());
  }
  job_.set_saving(proto::STEP_PARK);
  return start_unasked(proto::STEP_PARK);
}

/// All three steps serve the assignment that the first one did.
Wake Planner::go_on_saving() {
  if (const Wake later = backing_off()) return later;
  if (job_.saving() == proto::STEP_DUMP) job_.set_dumps(job_.dumps() + 1);
  job_.set_step(job_.saving());
  return std::nullopt;
}

}  // namespace gpurota::agent
