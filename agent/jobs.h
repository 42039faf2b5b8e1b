// The jobs on this host: keeps each record durable, and runs the steps that the job logic chooses.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agent/host.h"
#include "agent/job_directory.h"
#include "agent/job_logic.h"
#include "base/event_loop.h"

namespace gpurota::agent {

/// Used only on the loop's thread. A step runs on a thread of its own, which is never waited for: the agent
/// may stop at any point, so it stops by exiting.
class Jobs {
 public:
  Jobs(EventLoop& loop, const Host& host, std::function<void(const proto::JobReport&)> on_report);

  /// Carries on with jobs that an earlier agent left.
  void adopt(std::vector<proto::JobRecord> records);
  void assign(const proto::Assignment& assignment);

  [[nodiscard]] std::vector<proto::JobReport> reports() const;

 private:
  struct Job {
    proto::JobRecord record;
    /// As it is on disk. Only this is ever reported.
    proto::JobRecord durable;
    bool working = false;
    bool memory_wanted = false;
    /// The leader has no more use for the record. An assignment that comes while it is being deleted waits.
    bool forgetting = false;
    std::optional<proto::Assignment> waiting;
    std::optional<Process> init;
    Subscription init_watch;
    Subscription timer;
  };

  void advance(uint64_t id);
  Result<> persist(Job& job, const Now& now);
  void start_step(uint64_t id, Job& job);
  void step_finished(uint64_t id, const Outcome& outcome);
  void watch_init(uint64_t id, Job& job);
  void forget(uint64_t id, Job& job);
  void free_memory();
  void send_heartbeats();
  [[nodiscard]] Facts facts_for(const Job& job) const;
  [[nodiscard]] std::string cannot_grant(const Job& job) const;

  EventLoop& loop_;
  const Host& host_;
  std::function<void(const proto::JobReport&)> on_report_;
  std::map<uint64_t, Job> jobs_;
  Subscription heartbeat_;
};

}  // namespace gpurota::agent
