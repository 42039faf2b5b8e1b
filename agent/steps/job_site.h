// One job as it exists on this host: its processes, their confinement, and its gate.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agent/gate.h"
#include "agent/host/host.h"
#include "agent/job_directory.h"
#include "ckpt/job_processes.h"

namespace gpurota::agent {

/// Keeps nothing: each call finds the job afresh from its directory, as a restarted agent would.
class JobSite {
 public:
  JobSite(const Host& host, const JobDirectory& directory, const proto::JobRecord& job)
      : host_(host), directory_(directory), job_(job) {}

  [[nodiscard]] std::unique_ptr<ckpt::JobProcesses> processes() const;
  /// Quicker than `processes`, which may have to read all of /proc.
  [[nodiscard]] bool has_process(pid_t pid) const;
  /// Its processes' pids as each sees its own, which is how the control page has them.
  [[nodiscard]] std::vector<pid_t> own_pids() const;
  /// Waits up to `timeout` for its init to end.
  [[nodiscard]] bool has_ended(Seconds timeout = {}) const;

  /// Makes its cgroup, if it is to have one.
  Result<> prepare() const;
  /// Gives an adopted process what a launch would have: a gate, and a record of who it is.
  Result<> take_in() const;
  /// Lets it open these GPUs and no others.
  Result<> allow_gpus(const std::vector<std::string>& gpus) const;
  /// Sets its share of the host, plus room for the GPU memory that it holds in host memory.
  Result<> limit(Bytes parked) const;
  /// Kills its processes, and removes its cgroup and its kit.
  Result<> clear() const;

  [[nodiscard]] Result<Gate> gate() const;
  /// Hands its gate to the slicer, or takes it back closed. A job can break its own gate, and gains nothing
  /// by that, so a failure is only logged.
  void set_seated(bool seated) const;
  /// Why it should lose its GPUs for the sake of those that it shares them with, if it should.
  [[nodiscard]] std::optional<std::string> offence() const;

  [[nodiscard]] std::vector<proto::Obstacle> obstacles(bool parked) const;

 private:
  [[nodiscard]] std::optional<Cgroup> cgroup() const;
  /// One of its processes that is on a GPU and has no control page, or 0.
  [[nodiscard]] pid_t ungated_process() const;
  /// How NVML shows it, at this moment, to be over its memory or outside its turns.
  [[nodiscard]] std::optional<std::string> breach() const;
  [[nodiscard]] std::optional<std::string> park_obstacle(const std::vector<pid_t>& pids) const;

  const Host& host_;
  const JobDirectory& directory_;
  const proto::JobRecord& job_;
};

}  // namespace gpurota::agent
