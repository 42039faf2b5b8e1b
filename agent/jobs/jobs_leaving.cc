// The part of Jobs that keeps a long or stuck step from holding up a cancel.

#include <algorithm>

#include "agent/jobs/jobs.h"
#include "agent/jobs/record_files.h"
#include "agent/logic/job_record.h"
#include "base/log.h"
#include "ckpt/call_off.h"
#include "proto/names.h"

namespace gpurota::agent {

namespace {

/// For CRIU to tidy up, after which a job that was being checkpointed can still act on its warning.
constexpr Seconds kShortestWait{5};

/// These open the job's own files, and so can wait for ever for a file server.
bool is_the_supervisors(proto::Step step) {
  return step == proto::STEP_LAUNCH || step == proto::STEP_DUMP || step == proto::STEP_RESTORE;
}

Seconds longest_wait(const proto::JobRecord& job) {
  if (!in_stint(job)) return kShortestWait;
  const proto::JobSpec& spec = job.assignment().spec();
  const Seconds grace = spec.has_grace_s() ? Seconds(spec.grace_s()) : proto::kDefaultGrace;
  return std::clamp(grace, kShortestWait, proto::kUnallocatedGrace);
}

}  // namespace

std::optional<Seconds> Jobs::hurry_cancel(uint64_t id, Job& job, const Now& now) {
  proto::JobRecord& record = job.record;
  if (job.step_serial == 0 || record.assignment().goal() != proto::GOAL_CANCEL ||
      !is_the_supervisors(record.step()) || is_adopted(record)) {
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

}  // namespace gpurota::agent
