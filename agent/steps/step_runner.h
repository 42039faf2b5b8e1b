// Behind `run_step`. step_runner.cc starts, pauses and ends a job, step_runner_park.cc moves its GPU memory,
// and step_runner_images.cc has the steps that make or need an image.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "agent/steps/job_site.h"
#include "agent/steps/steps.h"
#include "ckpt/parking/park.h"

namespace gpurota::agent {

class StepRunner {
 public:
  StepRunner(const Host& host, const JobDirectory& directory, const proto::JobRecord& job)
      : host_(host), directory_(directory), job_(job), site_(host, directory, job) {}

  Outcome run();

 private:
  using Attempt = ckpt::Attempt;
  using Setback = ckpt::Setback;
  using Kind = Setback::Kind;

  /// How long the driver may take to free what a dead process, or a failed restore, had taken.
  static constexpr Seconds kGpuRelease{2};

  Attempt dispatch();
  [[nodiscard]] std::vector<std::string> granted() const;
  Attempt unless_it_fails(Attempt start);
  [[nodiscard]] Result<proto::SupervisorRequest> request() const;
  [[nodiscard]] Attempt ask(const proto::SupervisorRequest& request) const;
  Attempt launch();
  void let_run();
  Attempt pause();
  Attempt warn();
  Attempt reap();
  [[nodiscard]] bool dead_process_on_gpus() const;
  Attempt inspect();

  [[nodiscard]] Result<ckpt::ParkTools> park_tools() const;
  /// What an interrupted park of this same stint had found, or else just the job's GPUs.
  [[nodiscard]] proto::ParkedState park_so_far() const;
  [[nodiscard]] uint64_t stint() const;
  [[nodiscard]] std::unique_ptr<ckpt::JobProcesses> to_park() const;
  /// Notes which processes are about to be locked. If an earlier agent has, looks for any that died of it.
  Attempt note_locking();
  /// After a park that failed.
  void undo_late_lock() const;
  Attempt park();
  /// Some obstacles show only after a park. A job that has to leave its host is then requeued, and needs its
  /// GPUs back to act on its warning.
  Attempt return_if_unstorable();
  /// A frozen job needs this only if it is thawed by mistake.
  void shut_out() const;
  [[nodiscard]] bool all_alive(const proto::ParkedState& state) const;
  /// A driver call can kill its target. If the job then fails, that was not its own doing.
  Attempt check_for_crash(const proto::ParkedState& state, bool frozen);
  /// While no move has succeeded, each failure is followed by the other form.
  [[nodiscard]] ckpt::PairForm pair_form() const;
  [[nodiscard]] ckpt::GpuPairs pairs(ckpt::PairForm form) const;
  Attempt unpark();

  Attempt dump();
  Result<> check_quota(Bytes more);
  void note_full_disk(Bytes wanted);
  Attempt fetch();
  void describe_image();
  [[nodiscard]] proto::ImageNeeds needs() const;
  Attempt restore();
  /// The record that names those to keep is already durable.
  void prune_images() const;

  const Host& host_;
  const JobDirectory& directory_;
  const proto::JobRecord& job_;
  JobSite site_;
  Outcome outcome_;
};

}  // namespace gpurota::agent
