// How images, and the progress of storing, copying and restoring them, are shown.
#pragma once

#include <cstdint>
#include <string>

#include "base/units.h"
#include "proto/job.pb.h"
#include "scheduler/json/jobs.h"

namespace gpurota::cli {

/// `local`, `shared` or `local, shared`.
std::string places_of(const proto::ImageInfo& image);
/// `3, made 2026-03-01 14:05:09: 2 GiB, local, shared`.
std::string describe_image(const proto::ImageInfo& image);

/// Empty while nothing is under way.
std::string describe_progress(const proto::Progress& progress);

/// Keeps a user who waits for a job informed of a long store or restore, on standard error.
class ProgressHints {
 public:
  /// `gap` is the least time between two looks, which each cost the leader a request.
  ProgressHints(uint64_t job, Seconds gap) : job_(job), gap_(gap), next_(monotonic_now() + gap) {}

  /// Never fails, and can serve as a `Client::Meanwhile`.
  Result<> operator()();

 private:
  uint64_t job_;
  Seconds gap_;
  Seconds next_;
  std::string said_;
};

}  // namespace gpurota::cli
