// One background program of a local cluster.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/process.h"
#include "base/result.h"

namespace gpurota::cli {

/// While it lives it holds an flock on `lock` in its directory, and once it is ready `pid` there names it.
struct Daemon {
  /// For messages: `the agent of host0`.
  std::string title;
  std::string directory;
  std::string log;
  std::vector<std::string> argv;
  std::vector<std::string> environment;

  /// Probes the lock, so it must not be called while someone else may be starting the daemon.
  [[nodiscard]] bool running() const;
  /// Starts it in a session of its own, as a child of this process.
  [[nodiscard]] Result<Process> start() const;
  /// Whether `process` is ready yet. If it has ended, the error has its last words.
  [[nodiscard]] Result<bool> ready(const Process& process) const;
  /// The running daemon, if there is one. A pid that a dead one left behind is never taken for it.
  [[nodiscard]] Result<std::optional<Process>> find() const;
};

/// SIGTERM to all, then SIGKILL to those that take too long. Returns once all have ended.
Result<> stop_all(const std::vector<Process>& processes);

/// The last `count` lines of a file that are not blank.
std::vector<std::string> last_lines(const std::string& path, size_t count);

}  // namespace gpurota::cli
