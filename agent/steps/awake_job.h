// An interactive job as a park and an unpark see it: it is never frozen, and its device filter alone keeps it
// off the GPUs.
#pragma once

#include <memory>
#include <vector>

#include "agent/steps/job_site.h"
#include "ckpt/parking/stopped_processes.h"
#include "ckpt/setback.h"

namespace gpurota::agent {

class AwakeJob final : public ckpt::JobProcesses {
 public:
  AwakeJob(const JobSite& site, const proto::JobRecord& job)
      : site_(site), job_(job), processes_(site.processes()), stopped_(*processes_) {}

  [[nodiscard]] std::vector<pid_t> pids() const override { return processes_->pids(); }
  /// Denies it every GPU.
  [[nodiscard]] Result<> freeze() const override;
  [[nodiscard]] Result<> thaw() const override;
  [[nodiscard]] bool runs_while_parked() const override { return true; }

 private:
  const JobSite& site_;
  const proto::JobRecord& job_;
  std::unique_ptr<ckpt::JobProcesses> processes_;
  ckpt::StoppedProcesses stopped_;
};

/// After its gate has closed: lets the calls under way end, so that a cuInit is not cut off from its devices.
/// Fails only for a park for idleness, when the job turns out to have work on a GPU.
Result<> let_calls_end(const JobSite& site, const proto::JobRecord& job);

}  // namespace gpurota::agent
