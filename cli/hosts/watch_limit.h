// When a command stops following what the leader does to hosts. The leader goes on regardless.
#pragma once

#include <optional>
#include <string_view>

#include "cli/command.h"

namespace gpurota::cli {

/// What was followed did not end well, or not in time.
constexpr int kExitNotDone = 1;

/// An interrupt, or a deadline if there is one.
class WatchLimit {
 public:
  /// With `--deadline`, counted from now.
  static Result<WatchLimit> from(const Arguments& arguments);

  /// Fails once the limit is reached, and so can serve as a `Client::Meanwhile`.
  [[nodiscard]] Result<> may_go_on() const;

  /// These two are for when it has been reached.
  [[nodiscard]] static std::string_view why_stopped();
  [[nodiscard]] static int exit_code();

 private:
  /// On the monotonic clock.
  std::optional<Seconds> deadline_;
};

}  // namespace gpurota::cli
