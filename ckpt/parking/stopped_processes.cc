#include "ckpt/parking/stopped_processes.h"

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <chrono>
#include <csignal>
#include <set>

#include "base/process.h"
#include "ckpt/procfs.h"

namespace gpurota::ckpt {

namespace {

constexpr std::chrono::milliseconds kLookAgain{20};

void seize_stopped(const JobProcesses& job, std::set<pid_t>& traced) {
  for (const pid_t pid : job.pids()) {
    if (read_process_stat(pid).value_or({}).state != 'T' || !maps_driver(pid)) continue;
    for (const pid_t thread : threads_of(pid)) {
      if (::ptrace(PTRACE_SEIZE, thread, nullptr, nullptr) == 0) traced.insert(thread);
    }
  }
}

/// False once the thread has ended.
bool keep_running(pid_t thread) {
  int status = 0;
  const pid_t changed = ::waitpid(thread, &status, WNOHANG | __WALL);
  if (changed == 0) return true;
  if (changed < 0 || !WIFSTOPPED(status)) return false;
  const long signal = status >> 16 == PTRACE_EVENT_STOP ? 0 : WSTOPSIG(status);
  // It has turned to a terminal that is not its own just now. It stays here, and repeats the call later.
  if (signal != SIGTTIN && signal != SIGTTOU) ::ptrace(PTRACE_CONT, thread, nullptr, signal);
  return true;
}

}  // namespace

StoppedProcesses::StoppedProcesses(const JobProcesses& job)
    // The kernel lets go of every traced thread when this one ends.
    : tracer_([&job](const std::stop_token& stop) {
        std::set<pid_t> traced;
        while (!stop.stop_requested()) {
          seize_stopped(job, traced);
          std::erase_if(traced, [](pid_t thread) { return !keep_running(thread); });
          std::this_thread::sleep_for(kLookAgain);
        }
      }) {}

}  // namespace gpurota::ckpt
