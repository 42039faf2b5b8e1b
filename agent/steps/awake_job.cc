#include "agent/steps/awake_job.h"

namespace gpurota::agent {

namespace {

constexpr Seconds kIdlePatience{2};
constexpr Seconds kPreemptionPatience{5};

}  // namespace

Result<> AwakeJob::freeze() const { return site_.allow_gpus({}); }

Result<> AwakeJob::thaw() const {
  TRY(site_.allow_gpus({job_.gpus().begin(), job_.gpus().end()}));
  // Only a dump freezes it. Without a cgroup there is none, and a thaw would undo the user's Ctrl-Z.
  return job_.confinement().cgroup().empty() ? Result<>() : processes_->thaw();
}

Result<> let_calls_end(const JobSite& site, const proto::JobRecord& job) {
  auto gate = site.gate();
  if (!gate) return {};
  const Result<> drained =
      gate->wait_drained(site.own_pids(), job.idling() ? kIdlePatience : kPreemptionPatience);
  if (drained || !job.idling() || drained.error().os_code != ETIMEDOUT) return {};
  return drained.error().within("it is not idle");
}

}  // namespace gpurota::agent
