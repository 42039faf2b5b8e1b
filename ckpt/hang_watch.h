// When a process dies under it, a restoring CRIU can wait for that process for ever: its next stage
// overwrites the order to abort, and in its last stages it hears of no deaths at all.
#pragma once

#include <optional>
#include <string>

#include "base/units.h"

namespace gpurota::ckpt {

class HangWatch {
 public:
  /// CRIU's log, and the file that it writes when only its last stages are left. Neither may be stale.
  HangWatch(std::string log, std::string pid_file);

  /// Whether CRIU should have ended by now. It is cheap to ask often.
  bool is_overdue(Seconds now);

 private:
  std::string log_;
  std::string pid_file_;
  Seconds next_look_{};
  std::optional<Seconds> due_;
};

}  // namespace gpurota::ckpt
