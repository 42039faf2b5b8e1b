#pragma once

#include <cstdint>
#include <utility>

#include "base/units.h"
#include "ckpt/job_processes.h"

namespace gpurota::agent {

/// A job's processes where there are no cgroups: its init, which adopts orphans, and all below that.
class ProcessTree final : public ckpt::JobProcesses {
 public:
  /// An `init` of 0 has no processes.
  ProcessTree(pid_t init, uint64_t start_ticks) : init_(init), start_ticks_(start_ticks) {}

  [[nodiscard]] std::vector<pid_t> pids() const override;
  [[nodiscard]] Result<> freeze() const override;
  [[nodiscard]] Result<> thaw() const override;

 private:
  pid_t init_;
  uint64_t start_ticks_;
};

/// An adopted process, and those below it that are its owner's. Their parent is some shell or other scheduler
/// that would take a stopped child amiss, so they are never frozen: the closed gate has to do.
class AdoptedProcesses final : public ckpt::JobProcesses {
 public:
  AdoptedProcesses(ProcessTree tree, uid_t owner) : tree_(std::move(tree)), owner_(owner) {}

  [[nodiscard]] std::vector<pid_t> pids() const override;
  [[nodiscard]] Result<> freeze() const override { return {}; }
  [[nodiscard]] Result<> thaw() const override { return {}; }

 private:
  ProcessTree tree_;
  uid_t owner_;
};

/// Signals each process of `job` but `except`, and never a stranger that has been given one of their pids.
void signal_all(const ckpt::JobProcesses& job, int signal, pid_t except = 0);

/// Returns once no process of `job` is left.
Result<> kill_all(const ckpt::JobProcesses& job);

}  // namespace gpurota::agent
