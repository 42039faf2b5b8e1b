#include "scheduler/leader/jobs/retries.h"

#include <algorithm>

#include "base/log.h"
#include "proto/names.h"
#include "scheduler/leader/jobs/goals.h"
#include "scheduler/leader/jobs/stints.h"

namespace gpurota::leader {
namespace {

constexpr Seconds kFirstBackOff{1};
constexpr uint32_t kFailuresUntilHeld = 8;

/// A suspension that goes wrong is no doing of the job's.
bool was_being_displaced(const Job& job) {
  const proto::Goal goal = job.assignment().goal();
  return (goal == proto::GOAL_YIELD || goal == proto::GOAL_EVACUATE) &&
         job.last_stint().ended_by() == proto::ENDED_BY_FAULT && !job.last_stint().hardware_fault();
}

std::string none_left(const Job& job) {
  return fmt::format("{}; it has no retry left ({} used)", job.failure(), job.retries_used());
}

void count_retry(Job& job) {
  if (job.retries_used() < job.spec().retries()) return job.set_retries_used(job.retries_used() + 1);
  job.set_out_of_retries(true);
  // Only a job with an image stays to be held: see `give_up`.
  hold_for_owner(job, none_left(job));
}

}  // namespace

void hold_for_owner(Job& job, const std::string& cause) {
  if (!is_held(job)) job.set_hold("held until its owner resumes it: " + cause);
}

void back_off(State& state, Job& job, const std::string& cause) {
  job.set_failures(job.failures() + 1);
  job.set_failure(cause);
  const Seconds delay = kFirstBackOff * (1U << std::min(job.failures() - 1, kFailuresUntilHeld));
  job.set_retry_at((state.now + std::max(delay, duration(job.refusal().retry_after_s()))).count());
  log::warn("job {}: {}", job.id(), cause);
  if (job.refusal().needs_owner()) {
    hold_for_owner(job, cause);
  } else if (job.spec().has_retries()) {
    if (!was_being_displaced(job)) count_retry(job);
  } else if (job.failures() >= kFailuresUntilHeld && !is_held(job)) {
    job.set_hold(fmt::format("held after {} failures in a row: {}", job.failures(), cause));
  }
}

bool may_retry(const Job& job) {
  return job.retries_used() < job.spec().retries() && !job.cancelled() && !is_adopted(job);
}

bool give_up(State& state, Job& job) {
  if (!job.out_of_retries() || job.state() != proto::STATE_PENDING) return false;
  job.set_reason(none_left(job));
  end_job(state, job, proto::STATE_FAILED, proto::kExitOwnFailure);
  return true;
}

}  // namespace gpurota::leader
