// Copies jobs' images to the shared tier, reports the progress of images, and takes in what checks have
// found.

#include <algorithm>

#include "agent/jobs/jobs.h"
#include "agent/jobs/record_files.h"
#include "agent/logic/job_images.h"
#include "agent/logic/job_record.h"
#include "agent/steps/steps.h"
#include "base/log.h"
#include "base/threads.h"
#include "ckpt/image/image.h"
#include "ckpt/image/progress.h"

namespace gpurota::agent {

namespace {

constexpr size_t kCopiesAtOnce = 2;
constexpr Seconds kShortestCopyPause{1};
constexpr Seconds kLongestCopyPause{30};
/// Each try may read and write the whole image before it fails.
constexpr Seconds kLongestPauseWhenStuck{600};
constexpr Seconds kProgressGap{0.25};

bool moves_an_image(const proto::JobRecord& job) {
  return job.step() == proto::STEP_DUMP || job.step() == proto::STEP_RESTORE;
}

ckpt::tiers::Offer offer_of(const Host& host, const proto::JobRecord& job) {
  const proto::KeptImage& image = job.images(0);
  const uint64_t id = job.status().job();
  ckpt::tiers::Offer offer{.job = id,
                           .number = image.info().number(),
                           .directory = directory_of(host, id).image(image.info().number()),
                           .parked = image.parked(),
                           .rechecks = !in_stint(job),
                           .quota = host.config.shared_quota};
  if (offer.parked.host_gpus().empty()) {
    for (const std::string& gpu : host.all_uuids()) offer.parked.add_host_gpus(gpu);
  }
  const auto earlier = std::find_if(job.images().begin(), job.images().end(),
                                    [](const proto::KeptImage& kept) { return is_shared(kept.info()); });
  if (earlier != job.images().end())
    offer.previous = {id, earlier->info().number(), earlier->info().digest()};
  return offer;
}

/// Blocks. Fails with EBADMSG only if the local image is damaged, which is looked into if it is `suspect`.
Result<std::string> copy_to_tier(const Host& host, const ckpt::tiers::Offer& offer, bool suspect) {
  Result<std::string> digest = host.tiers.put(offer);
  if (digest || !is_io_error(digest.error())) return digest;
  const Result<> sound = suspect ? ckpt::image::verify(offer.directory) : Result<>();
  if (!sound && ckpt::image::is_damage(sound.error())) return sound.error();
  return Error{digest.error().message, EIO};
}

}  // namespace

bool Jobs::awaits_sharing(const Job& job) const {
  const proto::KeptImage* image = newest_image(job.record);
  return !host_.tiers.id().empty() && image != nullptr && image->info().local() &&
         !is_shared(image->info()) && image->damage().empty();
}

std::optional<Seconds> Jobs::keep_shared(uint64_t id, Job& job, const Now& now) {
  if (job.record.sharing() != 0) {
    if (find_image(job.record, job.record.sharing()) == nullptr && job.record.step() != proto::STEP_FETCH)
      host_.tiers.abandon(id);
    return std::nullopt;
  }
  if (!awaits_sharing(job) || job.durable.image() != job.record.image() || copies_ == kCopiesAtOnce)
    return std::nullopt;
  if (now.monotonic < job.share_at) return job.share_at;
  job.record.set_sharing(job.record.image());
  ++copies_;
  run_detached([this, id, offer = offer_of(host_, job.record), suspect = job.record.share_faults() > 0] {
    loop_.post([this, id, number = offer.number, digest = copy_to_tier(host_, offer, suspect)] {
      --copies_;
      copy_finished(id, number, digest);
      for (auto& [other, waiting] : jobs_) {
        if (other != id && awaits_sharing(waiting)) advance(other);
      }
      if (jobs_.contains(id)) advance(id);
      if (digest) handlers_.on_images_dropped(id);
    });
  });
  return std::nullopt;
}

void Jobs::copy_finished(uint64_t id, uint64_t number, const Result<std::string>& digest) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end() || found->second.record.sharing() != number) return;
  Job& job = found->second;
  job.record.clear_sharing();
  if (find_image(job.record, number) == nullptr) return;
  if (digest) {
    note_shared(job.record, number, host_.tiers.id(), *digest);
    job.record.clear_share_trouble();
    job.record.clear_share_faults();
    job.share_pause = {};
    return;
  }
  if (job.record.share_trouble().empty())
    log::warn("job {}: image {} is not in the shared tier yet: {}", id, number, digest.error().message);
  note_failed_copy(job.record, number, digest.error());
  const Seconds longest = is_copy_stuck(job.record) ? kLongestPauseWhenStuck : kLongestCopyPause;
  job.share_pause = std::clamp(2 * job.share_pause, kShortestCopyPause, longest);
  job.share_at = monotonic_now() + job.share_pause;
}

void Jobs::note_sound_copy(uint64_t id, uint64_t number) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end() || !is_reported(found->second)) return;
  Job& job = found->second;
  if (number != job.record.image() || !is_copy_stuck(job.record)) return;
  job.record.mutable_images(0)->clear_damage();
  job.record.clear_share_faults();
  job.share_at = job.share_pause = {};
  advance(id);
}

proto::JobReport Jobs::report(const Job& job) const {
  proto::JobReport report = report_of(job.durable, read_clocks());
  std::optional<proto::Progress> progress;
  if (job.working && moves_an_image(job.record))
    progress = ckpt::image::read_progress(directory_of(host_, report.job()).criu_work());
  if (!progress && (job.record.sharing() != 0 || job.record.step() == proto::STEP_FETCH))
    progress = host_.tiers.progress(report.job());
  if (progress) *report.mutable_progress() = *std::move(progress);
  return report;
}

void Jobs::tell(Job& job) {
  const proto::JobReport latest = report(job);
  job.told_progress = latest.progress().SerializeAsString();
  handlers_.on_report(latest);
}

void Jobs::watch_progress(uint64_t id, Job& job) {
  const bool busy =
      job.record.sharing() != 0 || moves_an_image(job.record) || job.record.step() == proto::STEP_FETCH;
  if (job.progress_timer || (!busy && job.told_progress.empty())) return;
  job.progress_timer = loop_.after(kProgressGap, [this, id] {
    Job& watched = jobs_.at(id);
    watched.progress_timer.reset();
    if (!is_reported(watched)) return;
    if (report(watched).progress().SerializeAsString() != watched.told_progress) tell(watched);
    watch_progress(id, watched);
  });
}

void Jobs::lose_damaged_copy(uint64_t id, uint64_t number, Tier tier, bool other_is_good) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end() || !is_reported(found->second)) return;
  agent::lose_damaged_copy(found->second.record, number, tier, other_is_good);
  advance(id);
}

}  // namespace gpurota::agent
