// The jobs on this host: keeps each record durable, and runs the steps that the job logic chooses.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/host/host.h"
#include "agent/job_directory.h"
#include "agent/jobs/idle_watch.h"
#include "agent/jobs/stint_meter.h"
#include "agent/logic/job_images.h"
#include "agent/logic/job_logic.h"
#include "base/event_loop.h"

namespace gpurota::agent {

/// Used only on the loop's thread. A step runs on a thread of its own, which is never waited for: the agent
/// may stop at any point, so it stops by exiting.
class Jobs {
 public:
  using Gpus = std::vector<std::string>;

  /// What others know of the host's GPUs. By default all is well with them.
  struct Lookout {
    /// Those that processes outside any job are using.
    std::function<std::set<std::string>()> taken = [] { return std::set<std::string>(); };
    /// Why what runs on some can no longer be trusted, and why nothing may start there. Empty if not so.
    std::function<std::string(const Gpus&)> ruin_of = [](const Gpus& /*gpus*/) { return ""; };
    std::function<std::string(const Gpus&)> why_unfit = [](const Gpus& /*gpus*/) { return ""; };
    /// Called on a step's thread: what has befallen these must reach the loop before the outcome does.
    std::function<void(const Gpus&)> catch_up = [](const Gpus& /*gpus*/) {};
  };

  /// A step has taken so long, and has failed or not.
  using OnStep = std::function<void(proto::Step, Seconds, bool)>;

  struct Handlers {
    std::function<void(const proto::JobReport&)> on_report;
    /// The job may have shared images that are no longer needed.
    std::function<void(uint64_t)> on_images_dropped;
    OnStep on_step;
    Lookout gpus;
  };

  Jobs(EventLoop& loop, const Host& host, Handlers handlers);

  /// Carries on with jobs that an earlier agent left.
  void carry_on(std::vector<proto::JobRecord> records);
  void assign(const proto::Assignment& assignment);

  [[nodiscard]] std::vector<proto::JobReport> reports() const;
  /// The record as it is on disk, or null.
  [[nodiscard]] const proto::JobRecord* find(uint64_t id) const;
  [[nodiscard]] const proto::JobRecord* find_by_process(pid_t pid) const;

  [[nodiscard]] std::vector<const proto::JobRecord*> records() const;

  /// Ends the jobs that an ailment has ruined.
  void health_changed();
  void note_own_fault(const std::string& gpu, const std::string& fault);
  /// A job that holds this GPU; or if it is empty, that has anything running on this host. Empty if none.
  [[nodiscard]] std::string occupant(const std::string& gpu) const;

  struct Spared {
    uint64_t job = 0;
    proto::ImageInfo info;
    std::string path;
  };
  /// Takes the local images that the chosen jobs can do without out of their records. The caller deletes
  /// them.
  std::vector<Spared> spare_images(const std::function<bool(const proto::JobRecord&)>& chosen, bool dry_run);
  void lose_damaged_copy(uint64_t id, uint64_t number, Tier tier, bool other_is_good);
  /// For a local copy that a check has found good. If it is not shared yet, that is tried again at once.
  void note_sound_copy(uint64_t id, uint64_t number);

  /// From now on every job leaves the host, and none starts. `announce` is called first.
  void stop_all(const std::function<void()>& announce);
  [[nodiscard]] bool stopping() const { return stopping_; }
  /// Once no more can be done for that: the jobs that could not be stored.
  [[nodiscard]] std::optional<std::vector<uint64_t>> left_after_stop() const;

 private:
  struct Job {
    proto::JobRecord record;
    /// As it is on disk. Only this is ever reported.
    proto::JobRecord durable;
    bool working = false;
    /// Names the step whose outcome is awaited; 0 if there is none.
    uint64_t step_serial = 0;
    /// When a cancel stops waiting for that step.
    std::optional<Seconds> step_deadline;
    bool memory_wanted = false;
    /// The leader has no more use for the record. An assignment that comes while it is being deleted waits.
    bool forgetting = false;
    std::optional<proto::Assignment> waiting;
    StintMeter meter;
    IdleWatch idle_watch;
    std::optional<Process> init;
    Subscription init_watch;
    Subscription timer;
    /// When to try again to copy its image to the shared tier, and how long that was after the last try.
    Seconds share_at{};
    Seconds share_pause{};
    std::string own_fault;
    std::string told_progress;
    Subscription progress_timer;
  };

  static constexpr Seconds kRetry{1};
  /// A job is ended whatever has become of the driver.
  static constexpr Seconds kReapPatience{5};

  static bool is_reported(const Job& job);
  void advance(uint64_t id);
  Result<> persist(Job& job, const Now& now);
  void start_step(uint64_t id, Job& job);
  void step_finished(uint64_t id, Outcome outcome);
  void watch_init(uint64_t id, Job& job);
  void send_heartbeats();
  [[nodiscard]] Facts facts_for(const Job& job) const;
  [[nodiscard]] std::string cannot_grant(const Job& job) const;

  // In jobs_images.cc.
  [[nodiscard]] bool awaits_sharing(const Job& job) const;
  /// Starts a copy to the shared tier if one is due, or says when to look again.
  std::optional<Seconds> keep_shared(uint64_t id, Job& job, const Now& now);
  void copy_finished(uint64_t id, uint64_t number, const Result<std::string>& digest);
  [[nodiscard]] proto::JobReport report(const Job& job) const;
  void tell(Job& job);
  void watch_progress(uint64_t id, Job& job);

  // In jobs_room.cc.
  [[nodiscard]] bool any_can_be_stored() const;
  void watch_memory();
  void free_memory();
  /// If there is anything to delete, the job's step is then done again.
  bool make_room(uint64_t id, Shortage shortage);

  // In jobs_leaving.cc.
  /// Calls off a step that holds up a cancel, and in the end leaves it behind. Says when to look again.
  std::optional<Seconds> hurry_cancel(uint64_t id, Job& job, const Now& now);
  void forget(uint64_t id, Job& job);
  void discard(uint64_t id, Job& job);
  void delete_record(uint64_t id, Job& job);

  EventLoop& loop_;
  const Host& host_;
  Handlers handlers_;
  std::map<uint64_t, Job> jobs_;
  Subscription heartbeat_;
  Subscription memory_timer_;
  size_t copies_ = 0;
  uint64_t steps_begun_ = 0;
  bool stopping_ = false;
};

}  // namespace gpurota::agent
