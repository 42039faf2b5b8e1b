#include "agent/storage/image_census.h"

#include "proto/names.h"

namespace gpurota::agent {

void ImageCensus::add_record(const proto::JobRecord& job) {
  if (proto::has_ended(job.status().state())) return;
  Own& own = own_[job.status().job()];
  own.settled = job.dumps() - (job.step() == proto::STEP_DUMP ? 1 : 0);
  for (const proto::KeptImage& image : job.images()) own.kept.insert(image.info().number());
}

void ImageCensus::add_page(const proto::ImageList& page) {
  for (const uint64_t job : page.live_jobs()) numbers_[job];
  for (const proto::ImageView& view : page.images()) {
    numbers_[view.job()].insert(view.image().number());
    listed_.push_back(view);
  }
  if (page.next() == 0) last_job_ = page.last_job();
}

bool ImageCensus::has_ended(uint64_t job) const {
  return job <= last_job_ && !numbers_.contains(job) && !own_.contains(job);
}

bool ImageCensus::is_garbage(uint64_t job, uint64_t number) const {
  const auto listed = numbers_.find(job);
  if (listed == numbers_.end() || listed->second.contains(number)) return false;
  if (const auto own = own_.find(job); own != own_.end())
    return number <= own->second.settled && !own->second.kept.contains(number);
  return !listed->second.empty() && number < *listed->second.begin();
}

}  // namespace gpurota::agent
