#include "cli/local/daemon.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>

#include "base/files.h"
#include "base/text.h"
#include "cli/command.h"
#include "proto/names.h"

namespace gpurota::cli {

namespace {

constexpr Seconds kStopTime{20};
constexpr Seconds kFindTime{30};

std::optional<pid_t> read_pid(const std::string& directory) {
  return parse_number<pid_t>(trim(read_file(directory + "/pid").value_or("")));
}

bool has_open(pid_t pid, const std::string& path) {
  struct stat wanted {};
  if (::stat(path.c_str(), &wanted) != 0) return false;
  const std::string descriptors = fmt::format("/proc/{}/fd/", pid);
  for (const std::string& number : list_directory(descriptors).value_or({})) {
    struct stat open {};
    if (::stat((descriptors + number).c_str(), &open) != 0) continue;
    if (open.st_dev == wanted.st_dev && open.st_ino == wanted.st_ino) return true;
  }
  return false;
}

}  // namespace

bool Daemon::running() const {
  const auto lock = try_lock(directory + "/lock");
  return !lock && lock.error().os_code == EWOULDBLOCK;
}

Result<Process> Daemon::start() const {
  ::unlink((directory + "/pid").c_str());
  const Fd output = TRY(open_file(log, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW, 0640));
  return spawn({.argv = argv,
                .environment = environment,
                .descriptors = {{STDOUT_FILENO, output.get()}, {STDERR_FILENO, output.get()}},
                .prepare = [] { return ::setsid() >= 0 && ::chdir("/") == 0; }});
}

Result<bool> Daemon::ready(const Process& process) const {
  if (!process.ended()) return read_pid(directory) == process.pid();
  const int exit_code = process.reap();
  const std::string last_words = join(last_lines(log, 1), "");
  if (exit_code == proto::kExitRefused) return refuse("{} did not start: {}", title, last_words);
  return fail("{} ended with code {} as it started: {}", title, exit_code, last_words);
}

Result<std::optional<Process>> Daemon::find() const {
  std::optional<Process> found;
  const auto settled = [&] {
    if (!running()) return true;
    // The handle is taken first, so that it is of the process that is then examined.
    auto process = Process::open(read_pid(directory).value_or(0));
    if (process && has_open(process->pid(), directory + "/lock")) found = *std::move(process);
    return found.has_value();
  };
  if (wait_until(settled, kFindTime)) return found;
  return fail("{0} seems to be running, but {1}/pid does not name the process that holds {1}/lock", title,
              directory);
}

Result<> stop_all(const std::vector<Process>& processes) {
  for (const int signal : {SIGTERM, SIGKILL}) {
    for (const Process& process : processes) {
      process.signal(signal);
      process.signal(SIGCONT);
    }
    const Seconds deadline = monotonic_now() + kStopTime;
    for (const Process& process : processes) {
      if (!process.ended(deadline - monotonic_now()) && signal == SIGKILL) {
        return fail("pid {} is stuck in the kernel, and does not end", process.pid());
      }
    }
  }
  return {};
}

std::vector<std::string> last_lines(const std::string& path, size_t count) {
  constexpr off_t kTail = 64 << 10;
  const auto file = open_file(path, O_RDONLY);
  if (!file) return {};
  if (::lseek(file->get(), -kTail, SEEK_END) < 0) ::lseek(file->get(), 0, SEEK_SET);
  const std::string text = read_all(file->get()).value_or("");
  const auto lines = split(text, "\r\n");
  return {lines.end() - static_cast<ptrdiff_t>(std::min(count, lines.size())), lines.end()};
}

}  // namespace gpurota::cli
