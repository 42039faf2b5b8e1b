#include "agent/logic/job_images.h"

#include <algorithm>
#include <cerrno>

#include "agent/logic/job_record.h"

namespace gpurota::agent {

namespace {

/// Each visit numbers its images from a new multiple of this, so a host that is cut off and goes on making
/// images never uses a number of its successor's.
constexpr uint64_t kImagesPerVisit = 1'000'000;
constexpr int kImagesKept = 2;
constexpr int kMostNotices = 4;
constexpr uint32_t kShareTries = 3;

/// Fields that the first release knew describe the newest image.
void note_newest(proto::JobRecord& job) {
  if (const proto::KeptImage* newest = newest_image(job)) {
    job.set_image(newest->info().number());
    *job.mutable_image_parked() = newest->parked();
  } else {
    job.set_image(0);
    job.clear_image_parked();
  }
}

template <class Predicate>
void erase_images(proto::JobRecord& job, int from, Predicate unwanted) {
  auto& images = *job.mutable_images();
  if (from >= images.size()) return;
  images.erase(std::remove_if(images.begin() + from, images.end(), unwanted), images.end());
}

bool has_no_copy(const proto::KeptImage& image) { return !image.info().local() && !is_shared(image.info()); }

/// Beyond the previous image, a shared one is kept until two later ones are shared too: copies can lag behind
/// checkpoints, and only a shared image outlives the host.
void trim_images(proto::JobRecord& job) {
  int shared = 0;
  for (int i = 0; i < job.images_size(); ++i) {
    proto::ImageInfo& image = *job.mutable_images(i)->mutable_info();
    if (is_shared(image) && ++shared > kImagesKept) image.clear_digest();
    if (i >= kImagesKept && image.number() != job.sharing()) image.set_local(false);
  }
  erase_images(job, kImagesKept, has_no_copy);
}

}  // namespace

const proto::KeptImage* newest_image(const proto::JobRecord& job) {
  return job.images().empty() ? nullptr : &job.images(0);
}

proto::KeptImage* find_image(proto::JobRecord& job, uint64_t number) {
  for (proto::KeptImage& image : *job.mutable_images()) {
    if (image.info().number() == number) return &image;
  }
  return nullptr;
}

bool is_shared(const proto::ImageInfo& image) { return !image.digest().empty(); }

bool keeps_locally(const proto::JobRecord& job, uint64_t number) {
  return std::any_of(job.images().begin(), job.images().end(), [&](const proto::KeptImage& image) {
    return image.info().number() == number && image.info().local();
  });
}

void list_released_image(proto::JobRecord& job) {
  if (job.image() == (job.images().empty() ? 0 : job.images(0).info().number())) return;
  job.clear_images();
  if (job.image() == 0) return;
  proto::KeptImage& image = *job.add_images();
  image.mutable_info()->set_number(job.image());
  image.mutable_info()->set_local(true);
  image.mutable_info()->set_made(job.saved().unix_s());
  *image.mutable_parked() = job.image_parked();
}

void arrive(proto::JobRecord& job) {
  const proto::Assignment& order = job.assignment();
  job.set_dumps(order.visit() > 1 ? order.visit() * kImagesPerVisit : 0);
  job.set_saved_ran_s(order.ran_s());
  for (const proto::ImageInfo& shared : order.images()) {
    job.set_dumps(std::max(job.dumps(), shared.number()));
    if (!is_shared(shared)) continue;
    proto::ImageInfo& info = *job.add_images()->mutable_info();
    info = shared;
    info.set_local(false);
  }
  if (job.images().empty()) return;
  note_newest(job);
  job.set_arriving(true);
  job.set_image_is_current(true);
  job.set_image_is_stale(!job.images(0).info().current());
  job.mutable_status()->set_state(proto::STATE_STORED);
  job.mutable_status()->set_reason("its image is in the shared tier");
}

void add_image(proto::JobRecord& job, proto::ImageInfo info) {
  info.set_local(true);
  proto::KeptImage& added = *job.add_images();
  *added.mutable_info() = std::move(info);
  *added.mutable_parked() = job.parked();
  for (int i = job.images_size() - 1; i > 0; --i) job.mutable_images()->SwapElements(i, i - 1);
  trim_images(job);
  note_newest(job);
}

void note_shared(proto::JobRecord& job, uint64_t number, const std::string& tier, const std::string& digest) {
  proto::KeptImage* image = find_image(job, number);
  if (image == nullptr) return;
  image->mutable_info()->set_tier(tier);
  image->mutable_info()->set_digest(digest);
  trim_images(job);
}

void drop_images(proto::JobRecord& job) {
  job.clear_images();
  job.set_image_failures(0);
  job.set_image_is_current(false);
  job.set_image_is_stale(false);
  note_newest(job);
}

void drop_newest_image(proto::JobRecord& job) {
  if (job.images_size() <= 1) return drop_images(job);
  job.mutable_images()->erase(job.images().begin());
  note_newest(job);
  job.set_image_failures(0);
  job.set_image_is_stale(true);
  job.set_image_is_current(job.status().state() == proto::STATE_STORED);
  if (job.image_is_current()) *job.mutable_parked() = job.image_parked();
}

void lose_copy(proto::JobRecord& job, uint64_t number, Tier tier) {
  proto::KeptImage* image = find_image(job, number);
  if (image == nullptr) return;
  if (tier == Tier::kLocal) {
    image->mutable_info()->set_local(false);
  } else {
    image->mutable_info()->clear_digest();
    image->mutable_info()->clear_tier();
  }
  if (!has_no_copy(*image)) return;
  if (number == job.image()) return drop_newest_image(job);
  erase_images(job, 1, has_no_copy);
}

void lose_damaged_copy(proto::JobRecord& job, uint64_t number, Tier tier, bool other_is_good) {
  if (number == job.image() && job.image_is_current()) {
    const bool busy = job.status().holds_gpus() || job.ending() != proto::ENDING_NONE;
    if (busy || (!has_processes(job) && !other_is_good)) return;
    if (has_processes(job) && tier == Tier::kLocal) job.set_image_is_current(false);
  }
  lose_copy(job, number, tier);
}

void drop_unwanted_image(proto::JobRecord& job) {
  const uint64_t number = job.assignment().dropped_image();
  if (!waits_in_image(job) || number != job.image() || job.images_size() < 2) return;
  drop_newest_image(job);
  // Its owner has chosen it, so a restore that fails must not cost it.
  job.mutable_images(0)->set_checkpoint(true);
  job.clear_share_trouble();
  job.clear_share_faults();
  job.mutable_status()->set_reason(
      fmt::format("image {} was dropped; it goes on from image {}", number, job.image()));
  add_notice(job, job.status().reason());
}

bool is_io_error(const Error& error) {
  // A share that is not mounted gives no errno.
  const int code = error.os_code;
  return code != 0 && code != ENOSPC && code != EDQUOT && code != ETIMEDOUT && code != ECANCELED;
}

void note_failed_copy(proto::JobRecord& job, uint64_t number, const Error& error) {
  job.set_share_trouble(error.message);
  job.set_share_faults(is_io_error(error) ? job.share_faults() + 1 : 0);
  proto::KeptImage* image = find_image(job, number);
  if (image == nullptr || error.os_code != EBADMSG) return;
  image->set_damage(error.message);
  job.clear_share_faults();
  lose_damaged_copy(job, number, Tier::kLocal, false);
  if (find_image(job, number) != nullptr) return;
  job.clear_share_trouble();
  add_notice(job, fmt::format("image {} is damaged, and was given up: {}", number, error.message));
}

bool is_copy_stuck(const proto::JobRecord& job) {
  const proto::KeptImage* image = newest_image(job);
  return image != nullptr && !is_shared(image->info()) &&
         (!image->damage().empty() || job.share_faults() >= kShareTries);
}

bool spare_local_images(proto::JobRecord& job) {
  const bool waits = waits_in_image(job);
  // The fallback of a stored job with only one copy of its newest image may be the only good one.
  if (job.images().empty() || (!has_processes(job) && !is_shared(job.images(0).info()))) return false;
  bool spared = false;
  for (proto::KeptImage& image : *job.mutable_images()) {
    proto::ImageInfo& info = *image.mutable_info();
    const bool needed = info.number() == job.image() && !(waits && is_shared(info));
    if (needed || !info.local() || info.number() == job.sharing()) continue;
    info.set_local(false);
    spared = true;
  }
  erase_images(job, 1, has_no_copy);
  return spared;
}

void add_notice(proto::JobRecord& job, const std::string& notice) {
  if (!job.notices().empty() && *job.notices().rbegin() == notice) return;
  job.add_notices(notice);
  if (job.notices_size() > kMostNotices) job.mutable_notices()->erase(job.notices().begin());
}

void publish_images(proto::JobRecord& job) {
  proto::JobReport& status = *job.mutable_status();
  status.clear_images();
  for (const proto::KeptImage& image : job.images()) {
    proto::ImageInfo& info = *status.add_images() = image.info();
    info.set_current(info.number() == job.image() && job.image_is_current() && !in_stint(job));
    info.set_names_gpus(!job.arriving() && names_its_gpus(job));
  }
  *status.mutable_notes() = job.notices();
  if (const proto::KeptImage* newest = newest_image(job)) status.mutable_notes()->MergeFrom(newest->notes());
  if (!job.save_trouble().empty()) status.add_notes("its latest checkpoint failed: " + job.save_trouble());
  if (job.images().empty() || is_shared(job.images(0).info())) return;
  if (!job.images(0).damage().empty()) {
    status.add_notes("its image is damaged, and so is not shared: " + job.images(0).damage());
  } else if (!job.share_trouble().empty()) {
    status.add_notes("its image is not in the shared tier yet: " + job.share_trouble());
  }
}

}  // namespace gpurota::agent
