#include "ckpt/hang_watch.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "base/files.h"
#include "base/text.h"

namespace gpurota::ckpt {

namespace {

constexpr Seconds kGap{1};
constexpr Seconds kToTidyUp{5};
/// They move no memory, and so take milliseconds for a job of any size.
constexpr Seconds kForLastStages{30};

bool tells_of_a_death(std::string_view line) {
  const auto has = [&](std::string_view text) { return line.find(text) != std::string_view::npos; };
  return has("Error (criu/cr-restore.c:") && (has(" killed by signal ") || has(" exited, status="));
}

}  // namespace

HangWatch::HangWatch(std::string log, std::string pid_file)
    : log_(std::move(log)), pid_file_(std::move(pid_file)) {}

bool HangWatch::is_overdue(Seconds now) {
  if (!due_ && now >= next_look_) {
    next_look_ = now + kGap;
    const std::string said = read_file(log_).value_or("");
    if (std::ranges::any_of(split(said, "\n"), tells_of_a_death)) {
      due_ = now + kToTidyUp;
    } else if (path_exists(pid_file_)) {
      due_ = now + kForLastStages;
    }
  }
  return due_ && now >= *due_;
}

}  // namespace gpurota::ckpt
