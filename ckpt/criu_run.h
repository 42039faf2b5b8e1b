// Running CRIU with an image at the other end. Which job, and with which options, is the caller's business.
#pragma once

#include <string>

#include "base/process.h"
#include "ckpt/hang_watch.h"
#include "ckpt/setback.h"

namespace gpurota::ckpt {

struct CriuRun {
  /// All but where the image is and where the log goes. It must have an environment.
  SpawnOptions options;
  /// A private directory, by its absolute path.
  std::string work;
  Seconds timeout;
  HangWatch::Subject subject;
};

struct Draft {
  /// It is made here, and left for the caller to publish or remove.
  std::string path;
  /// An earlier image, or nothing.
  std::string previous;
  std::string manifest;
  /// For the progress report.
  Bytes expected;
};

/// The first error in CRIU's log is the cause, and the rest follow from it.
std::string first_error(const std::string& log);

/// Streams a dump into a durable draft.
[[nodiscard]] Attempt run_dump(CriuRun run, const Draft& draft);

/// CRIU's action script must call `confirm_image` before the job runs.
[[nodiscard]] Attempt run_restore(CriuRun run, const std::string& image);

/// In the action script: the image that is being restored, once all of it has been found sound.
Result<std::string> confirm_image();

}  // namespace gpurota::ckpt
