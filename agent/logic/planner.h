// Behind `plan`. planner.cc has the ladder, the window and the time limit, and planner_images.cc has all
// that makes or needs an image.
#pragma once

#include <optional>
#include <string>

#include "agent/logic/job_logic.h"
#include "agent/logic/job_record.h"

namespace gpurota::agent {

class Planner {
 public:
  using Wake = std::optional<Seconds>;

  Planner(proto::JobRecord& job, const Facts& facts, const Now& now)
      : job_(job), status_(*job.mutable_status()), order_(job.assignment()), facts_(facts), now_(now) {}

  Wake next();

 private:
  [[nodiscard]] proto::JobState state() const { return status_.state(); }
  [[nodiscard]] const proto::JobSpec& spec() const { return order_.spec(); }
  static Wake earlier(Wake a, Wake b);

  [[nodiscard]] std::optional<Seconds> time_left() const;
  [[nodiscard]] Seconds window_left() const;
  [[nodiscard]] Wake backing_off() const;
  /// A step for the assignment.
  Wake start(proto::Step step);
  void serve_assignment();
  Wake start_unasked(proto::Step step);
  Wake answer();
  Wake decline(const Refusing& refusing);
  /// A grant that was overtaken before the job could use it counts as taken up and given back.
  void take_incarnation();
  Wake keep_watch();
  Wake warn(proto::Ending ending, const std::string& cause);
  Wake cancel();
  /// No warning is given, since what it would save cannot be trusted.
  void end_ruined();
  Wake go_on_ending();
  /// A start is seen through before any later assignment is looked at.
  Wake go_on_starting();
  Wake pursue_goal();
  Wake run();
  [[nodiscard]] std::optional<std::string> why_not_park() const;
  Wake yield();
  /// Ends the stint by the cheapest rung that the job allows. `to_store` also rules out staying parked.
  Wake give_way(const std::string& reason, bool to_store, bool asked);
  Wake suspend();

  /// Until some job has moved on this driver, a move is risked only where an image makes failure harmless.
  [[nodiscard]] bool can_move() const;
  /// It is suspended, and the GPUs that it left are this host's. An arriving job's are not.
  [[nodiscard]] bool has_former_gpus() const;
  /// It is suspended, and cannot move to others.
  [[nodiscard]] bool waits_for_former_gpus() const;
  /// It runs, and should its host be lost, its image is of no use on another.
  [[nodiscard]] bool checkpoint_names_gpus() const;
  /// The report has one field, `bound_to_gpus`, for both of those.
  void publish_binding();
  /// When a dump that has failed may be tried again unasked, if one has.
  [[nodiscard]] Wake next_dump_try() const;
  /// Why the image that it is about to go on from is of no use on this host.
  [[nodiscard]] std::optional<std::string> why_not_here() const;
  [[nodiscard]] std::optional<std::string> why_never_store() const;
  [[nodiscard]] std::optional<std::string> why_not_store() const;
  Wake store(bool asked);
  /// What a parked job must be stored for though nobody asked, if anything.
  [[nodiscard]] std::optional<std::string> why_store_now() const;
  /// Sets a step, unless the job has no process left or has to wait.
  Wake leave_host(const std::string& reason, bool asked);
  Wake evacuate();
  Wake checkpoint();
  Wake checkpoint_when_due();
  Wake go_on_saving();

  proto::JobRecord& job_;
  proto::JobReport& status_;
  const proto::Assignment& order_;
  const Facts& facts_;
  const Now& now_;
};

}  // namespace gpurota::agent
