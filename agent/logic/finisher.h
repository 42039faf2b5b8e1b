// Behind `finish_step`. finisher.cc has states, stints and endings, and finisher_images.cc has the steps
// that make or need an image.
#pragma once

#include <string>
#include <string_view>

#include "agent/logic/job_logic.h"

namespace gpurota::agent {

class Finisher {
 public:
  Finisher(proto::JobRecord& job, const Outcome& outcome, const Facts& facts, const Now& now)
      : job_(job), status_(*job.mutable_status()), outcome_(outcome), facts_(facts), now_(now) {}

  void finish();

 private:
  static constexpr Seconds kStepRetry{1};
  static constexpr Seconds kStartRetry{3};

  void enter(proto::JobState state, const std::string& reason);
  void add_use();
  void schedule_inspection();
  void begin_stint();
  /// Must come before the change of state.
  void release_gpus(proto::EndedBy rung, const std::string& reason);
  void parked();
  void warned();
  void end_processes(proto::Ending ending, const std::string& cause);
  void end_job(proto::JobState state, proto::EndedBy rung, int exit_code, const std::string& reason);
  void drop_image();
  void requeue(proto::EndedBy rung, const std::string& reason);
  void reaped();
  void stored(const std::string& reason);
  /// Its processes were lost, through no wish of its own.
  void fall_back(const std::string& cause);
  /// It has nothing to go on from.
  void start_over(const std::string& cause);
  void decline(std::string_view what, const std::string& why, Seconds retry_after = {},
               bool needs_owner = false);
  void give_up_start(const std::string& why, bool needs_owner);
  void failed(proto::Step step, const ckpt::Setback& setback);
  void park_failed(const ckpt::Setback& setback);

  void keep_image();
  void dumped();
  void dump_failed(const ckpt::Setback& setback);
  void fetched();
  void restore_failed(proto::Step step, const ckpt::Setback& setback);
  void return_to_image(proto::EndedBy rung, const std::string& cause);
  /// Whether that is a better way to go on, after a requeue that its owner did not choose, than a new start.
  [[nodiscard]] bool has_recent_checkpoint() const;
  void pass_over_damage(proto::Step step, const std::string& damage);
  /// For a step of a checkpoint, unless that has cost the job its processes.
  void go_on_saving(proto::Step step);
  void end_saving();

  proto::JobRecord& job_;
  proto::JobReport& status_;
  const Outcome& outcome_;
  const Facts& facts_;
  const Now& now_;
};

}  // namespace gpurota::agent
