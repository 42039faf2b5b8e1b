#include "ckpt/spawning.h"

#include <algorithm>
#include <thread>

#include "base/process.h"
#include "ckpt/procfs.h"

namespace gpurota::ckpt {

namespace {

/// A script that does nothing but start programs is caught at it about every other time.
constexpr int kMostThaws = 50;
/// Each thaw is this much longer than the last, which makes about 5 s in all.
constexpr Seconds kThawStep{0.004};
constexpr Seconds kSettleTime{10};

bool has_thread_in(pid_t pid, char state) {
  return std::ranges::any_of(
      threads_of(pid), [&](pid_t thread) { return read_process_stat(thread).value_or({}).state == state; });
}

}  // namespace

bool waits_in_kernel(pid_t pid) { return has_thread_in(pid, 'D'); }

Result<> freeze_between_spawns(const JobProcesses& job) {
  for (int thaws = 0;; ++thaws) {
    TRY(job.freeze());
    const std::vector<pid_t> pids = job.pids();
    // A thaw wakes a waiting parent, which counts as frozen before it has gone back to its wait.
    const auto is_runnable = [](pid_t pid) { return has_thread_in(pid, 'R'); };
    wait_until([&] { return std::ranges::none_of(pids, is_runnable); }, kSettleTime);
    // Of such waits, the freezer takes only the one for a child as frozen.
    const auto parent = std::ranges::find_if(pids, waits_in_kernel);
    if (parent == pids.end()) return {};
    if (thaws == kMostThaws)
      return fail("{} is in the middle of starting a program", describe_process(*parent));
    TRY(job.thaw());
    std::this_thread::sleep_for((thaws + 1) * kThawStep);
  }
}

}  // namespace gpurota::ckpt
