// Finds the outsiders: processes that have a compute context on this agent's GPUs and belong to no job.
#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <set>
#include <string>

#include "agent/host/host.h"
#include "base/event_loop.h"
#include "proto/host.pb.h"

namespace gpurota::agent {

/// Lives on the loop's thread, and calls its handlers there.
class Watcher {
 public:
  /// Whether a pid, as this agent sees pids, is part of a job, adopted ones included. It is asked afresh at
  /// every look, so a process can stop being an outsider.
  using IsJobProcess = std::function<bool(pid_t)>;
  /// Called when an outsider comes or goes, and now and then while the recorded use grows.
  using OnStatus = std::function<void(const proto::HostStatus&)>;

  /// Calls neither handler before `start`.
  Watcher(EventLoop& loop, const Host& host, IsJobProcess is_job_process, OnStatus on_status);
  ~Watcher();

  /// Reads the record of use, and takes a first look. Call it once `is_job_process` knows the jobs that
  /// outlived the last agent. Fails only if the record cannot be read; without BPF it polls.
  Result<> start();

  [[nodiscard]] proto::HostStatus status() const;

  /// The UUIDs of the GPUs that have an outsider. It asks the driver now, and so may call both handlers.
  std::set<std::string> busy_gpus();

  /// Writes the record of use. Call it before the agent exits.
  void save();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace gpurota::agent
