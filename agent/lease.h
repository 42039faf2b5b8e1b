// The host's lease: until when its jobs may run without word from a leader. The agent writes it, and each
// supervisor holds its own job to it. docs/cluster.md has the rules.
#pragma once

#include <limits>
#include <memory>
#include <string>

#include "agent/job_directory.h"
#include "base/result.h"
#include "base/units.h"
#include "ckpt/job_processes.h"

namespace gpurota::agent {

/// The file `lease` in the agent's state directory. Without one, jobs need no lease.
class HostLease {
 public:
  static constexpr Seconds kEndless{std::numeric_limits<double>::infinity()};

  explicit HostLease(const std::string& state_directory) : path_(state_directory + "/lease") {}

  /// 0 or less once it has run out, and if it cannot be read or is from an earlier boot.
  [[nodiscard]] Seconds left() const;
  /// `end` is by `time_since_boot`.
  Result<> extend(Seconds end) const;
  Result<> remove() const;

 private:
  std::string path_;
};

/// One job under that lease. It is all in files, so any process may act on it, and may die anywhere.
class JobLease {
 public:
  explicit JobLease(JobDirectory directory);

  [[nodiscard]] Seconds left() const;
  /// The job has gone on elsewhere, so no later lease covers what is here.
  Result<> revoke() const;
  /// Returns once there is a lease. Fails if there never will be.
  Result<> await() const;

  /// Freezes the job if the lease has run out, and thaws it if that was why and there is a lease again.
  /// Not for a job that CRIU is at work on.
  void uphold() const;

  /// The same processes, whose thaw waits for a lease, and whose freeze no lease undoes.
  [[nodiscard]] std::unique_ptr<ckpt::JobProcesses> guard(std::unique_ptr<ckpt::JobProcesses> job) const;

 private:
  class Guarded;

  /// There while the job is frozen for no other reason than the lease.
  [[nodiscard]] std::string halted() const { return directory_.path() + "/halted"; }
  [[nodiscard]] std::string revoked() const { return directory_.path() + "/revoked"; }

  JobDirectory directory_;
  HostLease host_;
};

}  // namespace gpurota::agent
