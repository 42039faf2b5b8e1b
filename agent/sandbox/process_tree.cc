#include "agent/sandbox/process_tree.h"

#include <algorithm>
#include <csignal>

#include "base/process.h"
#include "base/ranges.h"
#include "ckpt/procfs.h"
#include "ckpt/spawning.h"

namespace gpurota::agent {

namespace {

constexpr Seconds kStopDeadline{30};
/// Handles are opened this many at a time, to stay well inside the limit on descriptors.
constexpr size_t kBatch = 256;

/// A parent cannot stop while it waits for such a child to execute its program.
void continue_awaited_children(const std::vector<pid_t>& members) {
  for (const pid_t pid : members) {
    const auto stat = read_process_stat(pid);
    if (!stat || stat->state != 'T' || !contains(members, stat->parent)) continue;
    if (!ckpt::waits_in_kernel(stat->parent)) continue;
    if (const auto child = Process::open(pid, stat->start_ticks)) child->signal(SIGCONT);
  }
}

}  // namespace

std::vector<pid_t> ProcessTree::pids() const {
  if (init_ == 0) return {};
  const auto init = read_process_stat(init_);
  if (init && init->start_ticks != start_ticks_) return {};
  return ckpt::process_family(init_);
}

Result<> ProcessTree::freeze() const {
  const auto stopped = [&] {
    signal_all(*this, SIGSTOP);
    const std::vector<pid_t> members = pids();
    const bool all = std::all_of(members.begin(), members.end(), [](pid_t pid) {
      const auto stat = read_process_stat(pid);
      return !stat || std::string_view("TtZ").find(stat->state) != std::string_view::npos;
    });
    if (!all) continue_awaited_children(members);
    return all;
  };
  if (wait_until(stopped, kStopDeadline)) return {};
  signal_all(*this, SIGSTOP);
  return fail("its processes did not stop within {}", format_duration(kStopDeadline));
}

Result<> ProcessTree::thaw() const {
  // A job that was never stopped is spared the signal.
  const std::vector<pid_t> members = pids();
  const auto stopped = [](pid_t pid) { return read_process_stat(pid).value_or({}).state == 'T'; };
  if (std::any_of(members.begin(), members.end(), stopped)) signal_all(*this, SIGCONT);
  return {};
}

std::vector<pid_t> AdoptedProcesses::pids() const {
  std::vector<pid_t> own = tree_.pids();
  std::erase_if(own, [&](pid_t pid) { return ckpt::real_uid(pid) != owner_; });
  return own;
}

void signal_all(const ckpt::JobProcesses& job, int signal, pid_t except) {
  const std::vector<pid_t> pids = job.pids();
  for (size_t first = 0; first < pids.size(); first += kBatch) {
    std::vector<Process> handles;
    for (size_t i = first; i < std::min(first + kBatch, pids.size()); ++i) {
      if (auto process = Process::open(pids[i]); process && pids[i] != except)
        handles.push_back(*std::move(process));
    }
    const std::vector<pid_t> still = job.pids();
    for (const Process& process : handles) {
      if (contains(still, process.pid())) process.signal(signal);
    }
  }
}

Result<> kill_all(const ckpt::JobProcesses& job) {
  const auto empty = [&] {
    signal_all(job, SIGKILL);
    return job.pids().empty();
  };
  if (wait_until(empty, kStopDeadline)) return {};
  return fail("its processes did not die within {}", format_duration(kStopDeadline));
}

}  // namespace gpurota::agent
