#include "agent/logic/job_idle.h"

#include <chrono>

#include "agent/logic/job_record.h"
#include "proto/control_page.h"

namespace gpurota::agent {

namespace {

/// The last of a run of launches may have come this long after the last that was seen.
constexpr Seconds kCallLag = std::chrono::microseconds(control::kCallLagMicroseconds);

bool has_nothing_under_way(const proto::JobRecord& job) {
  return job.step() == proto::STEP_NONE && job.saving() == proto::STEP_NONE &&
         job.ending() == proto::ENDING_NONE && !is_unsettled(job);
}

bool is_idle(const proto::JobRecord& job, const GpuUseSeen& seen) {
  const proto::JobReport& status = job.status();
  if (status.holds_gpus()) return false;
  if (status.state() == proto::STATE_PARKED && seen.call_waits) return !*seen.call_waits;
  return status.idle() && (status.state() == proto::STATE_PARKED || status.state() == proto::STATE_STORED);
}

}  // namespace

bool is_interactive(const proto::JobRecord& job) {
  return job.assignment().spec().job_class() == proto::CLASS_INTERACTIVE;
}

bool is_at_rest(const proto::JobRecord& job) {
  return job.status().state() == proto::STATE_PARKED && !job.status().holds_gpus() &&
         has_nothing_under_way(job);
}

void plan_idleness(proto::JobRecord& job, const GpuUseSeen& seen, const Facts& facts) {
  if (!is_interactive(job)) return;
  job.mutable_status()->set_idle(is_idle(job, seen));
  if (job.step() != proto::STEP_PARK) job.set_idling(false);
  if (facts.processes_gone) return;
  if (is_at_rest(job)) {
    // It goes on changing, so no image stays current, and what stood in the way of one may have gone.
    job.set_image_is_current(false);
    if (!seen.inspection_due) return;
    job.set_dump_failed(false);
    return set_unasked_step(job, proto::STEP_INSPECT);
  }
  const Seconds limit(job.assignment().spec().idle_s());
  const bool can_park =
      facts.abilities.park() && !is_gang(job) && obstacle_to(job, proto::STATE_PARKED) == nullptr;
  if (job.status().state() != proto::STATE_RUNNING || !has_nothing_under_way(job) || !can_park ||
      limit <= Seconds(0) || seen.quiet < limit + kCallLag) {
    return;
  }
  job.set_cause("it used no GPU for " + format_duration(limit));
  job.set_idling(true);
  set_unasked_step(job, proto::STEP_PARK);
}

}  // namespace gpurota::agent
