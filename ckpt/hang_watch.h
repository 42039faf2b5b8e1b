// When a process dies under it, CRIU can wait for ever. In a dump it waits for an end that only it could
// bring about, by reaping other tasks first. In a restore it waits for the dead task to finish a stage.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/units.h"

namespace gpurota::ckpt {

class HangWatch {
 public:
  /// Ending a dump costs the job its processes, so only a death excuses that. Ending a restore costs nothing.
  struct Subject {
    /// Once one of these has died, the stream must not stand still.
    std::vector<pid_t> pids;
    /// If there is one, it and the stream must not both stand still. It holds all of a restore's processes.
    std::string cgroup;
  };

  explicit HangWatch(Subject subject);

  void note_progress(Bytes streamed);
  /// It is cheap to ask often. Once true, it stays so.
  bool hangs();

 private:
  Subject subject_;
  Bytes streamed_;
  std::optional<std::string> cpu_time_;
  Seconds moved_at_ = monotonic_now();
  Seconds next_look_{};
  bool has_seen_a_death_ = false;
  bool hangs_ = false;
};

}  // namespace gpurota::ckpt
