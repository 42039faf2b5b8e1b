// The ways in which a job leaves the host: a cancel that a step holds up, a shutdown, and its record's
// deletion.

#include <algorithm>

#include "agent/jobs/jobs.h"
#include "agent/jobs/record_files.h"
#include "agent/logic/job_record.h"
#include "agent/sandbox/process_tree.h"
#include "agent/steps/job_site.h"
#include "agent/steps/steps.h"
#include "base/log.h"
#include "base/nvidia/nvml_access.h"
#include "base/threads.h"
#include "ckpt/call_off.h"
#include "proto/names.h"

namespace gpurota::agent {

namespace {

/// For CRIU to tidy up, after which a job that was being checkpointed can still act on its warning.
constexpr Seconds kShortestWait{5};

Seconds longest_wait(const proto::JobRecord& job) {
  if (!in_stint(job)) return kShortestWait;
  return std::clamp(grace_of(job.assignment().spec()), kShortestWait, proto::kUnallocatedGrace);
}

}  // namespace

/// A supervisor opens the job's own files, and so can wait for ever for a file server.
std::optional<Seconds> Jobs::hurry_cancel(uint64_t id, Job& job, const Now& now) {
  proto::JobRecord& record = job.record;
  if (job.step_serial == 0 || record.assignment().goal() != proto::GOAL_CANCEL ||
      !is_with_supervisor(record) || is_adopted(record)) {
    job.step_deadline.reset();
    return std::nullopt;
  }
  if (!job.step_deadline) {
    job.step_deadline = now.monotonic + longest_wait(record);
    if (const auto told = ckpt::call_off(directory_of(host_, id).criu_work()); !told)
      log::warn("job {}: {}", id, told.error().message);
  }
  if (now.monotonic < *job.step_deadline) return job.step_deadline;
  log::warn("job {}: {} is stuck, so the job is cancelled with no warning", id,
            proto::Step_Name(record.step()));
  job.step_serial = 0;
  job.working = false;
  record.set_saving(proto::STEP_NONE);
  cancel_at_once(record, record.assignment().reason());
  return now.monotonic;
}

void Jobs::stop_all(const std::function<void()>& announce) {
  if (!std::exchange(stopping_, true)) announce();
  for (auto& [id, job] : jobs_) {
    job.record.set_dump_failed(false);
    job.record.clear_share_trouble();
    job.share_at = {};
    advance(id);
  }
}

std::optional<std::vector<uint64_t>> Jobs::left_after_stop() const {
  std::vector<uint64_t> left;
  for (const auto& [id, job] : jobs_) {
    if (!is_reported(job)) continue;
    const proto::JobRecord& record = job.durable;
    if (job.working || record.status().holds_gpus() || (has_processes(record) && !record.dump_failed()))
      return std::nullopt;
    if (awaits_sharing(job) && job.record.share_trouble().empty()) return std::nullopt;
    if (has_processes(record)) left.push_back(id);
  }
  return left;
}

void Jobs::forget(uint64_t id, Job& job) {
  const proto::JobReport& status = job.record.status();
  if (job.working || status.holds_gpus() ||
      !(proto::has_ended(status.state()) || status.state() == proto::STATE_PENDING)) {
    return log::warn("job {} is {}, so its record is kept", id, proto::name_of(status.state()));
  }
  delete_record(id, job);
}

void Jobs::discard(uint64_t id, Job& job) {
  log::info("job {} has gone on elsewhere, or may have; what is left of it here is deleted", id);
  job.record.set_discarded(true);
  host_.tiers.abandon(id);
  // A step under way must not keep it running. The step then fails, or ends, and nobody hears of that.
  if (job.working) {
    run_detached([this, id, record = job.record] {
      (void)kill_all(*JobSite(host_, directory_of(host_, id), record).processes());
    });
  }
  advance(id);
}

void Jobs::delete_record(uint64_t id, Job& job) {
  job.forgetting = true;
  job.timer.reset();
  job.meter.stop();
  job.init_watch.reset();
  host_.tiers.abandon(id);
  run_detached([this, id, record = job.record]() mutable {
    if (record.discarded()) {
      const nvml::Patience patience(kReapPatience);
      cancel_at_once(record, "");
      // Until then it keeps its GPUs from other jobs.
      while (const auto setback = run_step(host_, directory_of(host_, id), record).setback) {
        log::warn("job {} cannot be killed yet: {}", id, setback->message);
        sleep_for(kRetry);
      }
    }
    if (const auto deleted = delete_job(directory_of(host_, id)); !deleted)
      log::warn("{}", deleted.error().message);
    loop_.post([this, id] {
      const std::optional<proto::Assignment> waiting = std::move(jobs_.at(id).waiting);
      const proto::JobRecord& gone = jobs_.at(id).record;
      const bool had_images = gone.dumps() > 0 && !gone.discarded();
      jobs_.erase(id);
      if (had_images) handlers_.on_images_dropped(id);
      if (waiting) assign(*waiting);
    });
  });
}

}  // namespace gpurota::agent
