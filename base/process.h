// Starting, watching and ending processes, safely against the reuse of pids.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/fd.h"
#include "base/result.h"
#include "base/units.h"

namespace gpurota {

/// A handle on one process, which need not be a child.
class Process {
 public:
  /// With `start_ticks`, fails unless `pid` is still the process that began then.
  static Result<Process> open(pid_t pid, std::optional<uint64_t> start_ticks = std::nullopt);

  [[nodiscard]] pid_t pid() const { return pid_; }
  /// Readable once the process has ended.
  [[nodiscard]] int fd() const { return fd_.get(); }
  void signal(int number) const;
  /// True once it has ended; waits up to `timeout` for that.
  [[nodiscard]] bool ended(Seconds timeout = {}) const;
  /// Waits for a child, and returns its exit code, or 128 plus the signal that killed it.
  int reap() const;

 private:
  Process(pid_t pid, Fd fd) : pid_(pid), fd_(std::move(fd)) {}
  pid_t pid_;
  Fd fd_;
};

struct SpawnOptions {
  /// argv[0] is a path; see `find_program`.
  std::vector<std::string> argv;
  /// NAME=VALUE entries; this process's own if absent.
  std::optional<std::vector<std::string>> environment;
  /// {number in the child, descriptor here}. Standard streams not named are /dev/null; all else is closed.
  std::vector<std::pair<int, int>> descriptors;
  /// In its own session, and no child of this process: it cannot and need not be reaped.
  bool detached = false;
  /// Runs in the child just before exec, so it may make only async-signal-safe calls. False means errno.
  std::function<bool()> prepare;
};

/// Returns once the program has been executed, with every signal unblocked and at its default.
Result<Process> spawn(const SpawnOptions& options);

struct ProgramOutput {
  int exit_code = 0;
  /// Standard output and standard error.
  std::string text;
};

/// Runs a program to its end. Past `timeout` it is killed, and the result is an error.
Result<ProgramOutput> run_program(SpawnOptions options, Seconds timeout);

/// Looks `name` up as a shell would, in the colon-separated `search_path`.
std::optional<std::string> find_program(const std::string& name, std::string_view search_path);

std::vector<std::string> current_environment();
/// The value of `name` among NAME=VALUE entries.
std::optional<std::string> get_variable(const std::vector<std::string>& environment, std::string_view name);
void set_variable(std::vector<std::string>& environment, std::string_view name, std::string_view value);

/// The pointers that exec takes. They point into `strings`.
std::vector<char*> c_strings(const std::vector<std::string>& strings);

/// Unblocks every signal and gives it its default action. Async-signal-safe.
void reset_signals();

struct ProcessStat {
  std::string name;
  /// As in ps: R, S, D, T, Z and so on.
  char state = '?';
  pid_t parent = 0;
  pid_t session = 0;
  /// When it began, in clock ticks since boot. With the pid, this names one process in one boot.
  uint64_t start_ticks = 0;
};

Result<ProcessStat> read_process_stat(pid_t pid);

/// poll(2) for input on one descriptor, through interruptions.
bool wait_readable(int fd, Seconds timeout);

/// Asks `condition` at growing intervals until it holds or `timeout` has passed.
bool wait_until(const std::function<bool()>& condition, Seconds timeout);

}  // namespace gpurota
