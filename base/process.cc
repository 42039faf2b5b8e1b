#include "base/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>

#include "base/files.h"
#include "base/text.h"

namespace gpurota {

namespace {

constexpr unsigned kCloseRangeCloexec = 1U << 2;

/// What a new child tells its parent: first its pid, then errno if it could not exec.
void tell_parent(int pipe, int value) {
  while (::write(pipe, &value, sizeof value) < 0 && errno == EINTR) {
  }
}

std::optional<int> hear_child(int pipe) {
  int value = 0;
  ssize_t got = 0;
  while ((got = ::read(pipe, &value, sizeof value)) < 0 && errno == EINTR) {
  }
  return got == sizeof value ? std::optional(value) : std::nullopt;
}

/// Every source is first moved above every target, so that no dup2 overwrites one that is still needed.
bool arrange_descriptors(std::vector<std::pair<int, int>>& descriptors, int& report) {
  int floor = 3;
  for (const auto& [target, source] : descriptors) floor = std::max(floor, target + 1);
  report = ::fcntl(report, F_DUPFD_CLOEXEC, floor);
  for (auto& [target, source] : descriptors) source = ::fcntl(source, F_DUPFD_CLOEXEC, floor);
  if (::syscall(SYS_close_range, 3, ~0U, kCloseRangeCloexec) != 0) {
    for (long fd = std::min(::sysconf(_SC_OPEN_MAX), 65536L); fd >= 3; --fd) {
      ::fcntl(static_cast<int>(fd), F_SETFD, FD_CLOEXEC);
    }
  }
  return std::all_of(descriptors.begin(), descriptors.end(),
                     [](const auto& pair) { return ::dup2(pair.second, pair.first) >= 0; });
}

auto find_variable(auto& environment, std::string_view name) {
  return std::find_if(environment.begin(), environment.end(), [&](const std::string& entry) {
    return entry.size() > name.size() && entry.starts_with(name) && entry[name.size()] == '=';
  });
}

}  // namespace

Result<Process> Process::open(pid_t pid, std::optional<uint64_t> start_ticks) {
  Fd fd(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0)));
  if (!fd) return fail_errno("cannot watch pid {}", pid);
  if (start_ticks && TRY(read_process_stat(pid)).start_ticks != *start_ticks) {
    return Error{fmt::format("pid {} is now another process", pid), ESRCH};
  }
  return Process(pid, std::move(fd));
}

void Process::signal(int number) const { ::syscall(SYS_pidfd_send_signal, fd_.get(), number, nullptr, 0); }

bool Process::ended(Seconds timeout) const { return wait_readable(fd_.get(), timeout); }

int Process::reap() const {
  siginfo_t info{};
  while (::waitid(P_PID, pid_, &info, WEXITED) != 0) {
    if (errno != EINTR) return -1;
  }
  return info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
}

Result<Process> spawn(const SpawnOptions& options) {
  const std::vector<char*> argv = c_strings(options.argv);
  const std::vector<std::string> environment = options.environment.value_or(current_environment());
  const std::vector<char*> envp = c_strings(environment);
  const Fd null = TRY(open_file("/dev/null", O_RDWR));
  std::vector<std::pair<int, int>> descriptors{{0, null.get()}, {1, null.get()}, {2, null.get()}};
  descriptors.insert(descriptors.end(), options.descriptors.begin(), options.descriptors.end());
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return fail_errno("cannot create a pipe");
  const Fd reader(ends[0]);
  Fd writer(ends[1]);

  const pid_t child = ::fork();
  if (child < 0) return fail_errno("cannot start {}", options.argv.front());
  if (child == 0) {
    int report = writer.get();
    if (options.detached && (::fork() != 0 || ::setsid() < 0)) ::_exit(0);
    tell_parent(report, ::getpid());
    reset_signals();
    if (arrange_descriptors(descriptors, report) && (!options.prepare || options.prepare())) {
      ::execve(argv[0], argv.data(), envp.data());
    }
    tell_parent(report, errno);
    ::_exit(127);
  }
  writer.reset();
  const std::optional<int> pid = hear_child(reader.get());
  auto process = Process::open(pid.value_or(child));
  const std::optional<int> exec_error = pid ? hear_child(reader.get()) : EAGAIN;
  if (options.detached || exec_error) ::waitpid(child, nullptr, 0);
  if (!exec_error) return process;
  errno = *exec_error;
  return fail_errno("cannot run {}", options.argv.front());
}

Result<ProgramOutput> run_program(SpawnOptions options, Seconds timeout) {
  const Fd output(::memfd_create("output", MFD_CLOEXEC));
  if (!output) return fail_errno("cannot create a buffer for {}", options.argv.front());
  options.descriptors.insert(options.descriptors.begin(), {{1, output.get()}, {2, output.get()}});
  const Process process = TRY(spawn(options));
  const bool in_time = process.ended(timeout);
  if (!in_time) process.signal(SIGKILL);
  const int exit_code = process.reap();
  if (!in_time) return fail("{} did not end within {}", options.argv.front(), format_duration(timeout));
  ::lseek(output.get(), 0, SEEK_SET);
  std::string text = TRY(read_all(output.get()));
  return ProgramOutput{exit_code, std::move(text)};
}

std::optional<std::string> find_program(const std::string& name, std::string_view search_path) {
  const auto runnable = [](const std::string& path) {
    struct stat status {};
    return ::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && ::access(path.c_str(), X_OK) == 0;
  };
  if (name.find('/') != std::string::npos) return runnable(name) ? std::optional(name) : std::nullopt;
  for (const std::string_view directory : split(search_path, ":")) {
    if (std::string path = fmt::format("{}/{}", directory, name); runnable(path)) return path;
  }
  return std::nullopt;
}

std::vector<std::string> current_environment() {
  std::vector<std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) entries.emplace_back(*entry);
  return entries;
}

std::optional<std::string> get_variable(const std::vector<std::string>& environment, std::string_view name) {
  const auto entry = find_variable(environment, name);
  if (entry == environment.end()) return std::nullopt;
  return entry->substr(name.size() + 1);
}

void set_variable(std::vector<std::string>& environment, std::string_view name, std::string_view value) {
  for (auto old = find_variable(environment, name); old != environment.end();
       old = find_variable(environment, name)) {
    environment.erase(old);
  }
  environment.push_back(fmt::format("{}={}", name, value));
}

std::vector<char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

void reset_signals() {
  for (int number = 1; number < NSIG; ++number) ::signal(number, SIG_DFL);
  sigset_t none;
  ::sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
}

Result<ProcessStat> read_process_stat(pid_t pid) {
  const std::string text = TRY(read_file(fmt::format("/proc/{}/stat", pid)));
  // The name may hold anything, parentheses included.
  const size_t open = text.find('(');
  const size_t close = text.rfind(')');
  const auto fields = split(std::string_view(text).substr(close + 1), " ");
  if (close == std::string::npos || fields.size() < 20)
    return Error{fmt::format("pid {} is gone", pid), ESRCH};
  return ProcessStat{.name = text.substr(open + 1, close - open - 1),
                     .state = fields[0][0],
                     .parent = parse_number<pid_t>(fields[1]).value_or(0),
                     .session = parse_number<pid_t>(fields[3]).value_or(0),
                     .start_ticks = parse_number<uint64_t>(fields[19]).value_or(0)};
}

bool wait_readable(int fd, Seconds timeout) {
  const Seconds deadline = monotonic_now() + timeout;
  pollfd watched{.fd = fd, .events = POLLIN};
  do {
    const double left = std::clamp((deadline - monotonic_now()).count(), 0.0, 3600.0);
    if (::poll(&watched, 1, static_cast<int>(std::ceil(left * 1000))) > 0) return true;
  } while (monotonic_now() < deadline);
  return false;
}

bool wait_until(const std::function<bool()>& condition, Seconds timeout) {
  const Seconds deadline = monotonic_now() + timeout;
  for (useconds_t pause = 200; !condition(); pause = std::min(pause * 2, 20'000U)) {
    if (monotonic_now() >= deadline) return false;
    ::usleep(pause);
  }
  return true;
}

}  // namespace gpurota
