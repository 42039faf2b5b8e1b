#include "ckpt/hang_watch.h"

#include <algorithm>
#include <utility>

#include "base/files.h"
#include "ckpt/procfs.h"

namespace gpurota::ckpt {

namespace {

constexpr Seconds kGap{1};
constexpr Seconds kStillAfterDeath{5};
constexpr Seconds kStillAtAll{20};

}  // namespace

HangWatch::HangWatch(Subject subject) : subject_(std::move(subject)) {}

void HangWatch::note_progress(Bytes streamed) {
  if (std::exchange(streamed_, streamed) != streamed) moved_at_ = monotonic_now();
}

bool HangWatch::hangs() {
  const Seconds now = monotonic_now();
  if (hangs_ || now < next_look_) return hangs_;
  next_look_ = now + kGap;
  if (!has_seen_a_death_ && !std::ranges::all_of(subject_.pids, is_alive)) {
    has_seen_a_death_ = true;
    moved_at_ = now;
  }
  if (!subject_.cgroup.empty()) {
    const auto spent = read_file(subject_.cgroup + "/cpu.stat");
    if (spent && std::exchange(cpu_time_, *spent) != *spent) moved_at_ = now;
  }
  const Seconds still = now - moved_at_;
  hangs_ = (has_seen_a_death_ && still >= kStillAfterDeath) || (cpu_time_ && still >= kStillAtAll);
  return hangs_;
}

}  // namespace gpurota::ckpt
