#include "cli/views/image.h"

#include <algorithm>

#include "cli/job/queries.h"
#include "cli/output.h"

namespace gpurota::cli {

std::string places_of(const proto::ImageInfo& image) {
  if (image.tier().empty()) return "local";
  return image.local() ? "local, shared" : "shared";
}

std::string describe_image(const proto::ImageInfo& image) {
  return fmt::format("{}, made {}: {}, {}", image.number(), format_time(image.made()),
                     format_size({image.bytes()}), places_of(image));
}

std::string describe_progress(const proto::Progress& progress) {
  if (progress.doing().empty()) return "";
  std::string done = fmt::format("{}: {}", progress.doing(), format_size({progress.done_bytes()}));
  if (progress.total_bytes() == 0) return done;
  return fmt::format("{} of {}", done,
                     format_size({std::max(progress.total_bytes(), progress.done_bytes())}));
}

Result<> ProgressHints::operator()() {
  if (monotonic_now() < next_) return {};
  const auto job = glance_at(job_);
  next_ = monotonic_now() + gap_;
  // Nobody waits for a copy that is made behind a running job.
  const bool background = job && job->state() == proto::STATE_RUNNING && !job->images().empty() &&
                          job->progress().doing().starts_with("copying to");
  const std::string words = job && !background ? describe_progress(job->progress()) : "";
  if (!words.empty() && words != said_) print_hint(fmt::format("job {} is {}", job_, words));
  said_ = words;
  return {};
}

}  // namespace gpurota::cli
