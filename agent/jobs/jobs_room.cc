// Makes room: in host memory by storing parked jobs, and on the disk by giving up spare images.

#include <algorithm>

#include "agent/jobs/jobs.h"
#include "agent/jobs/record_files.h"
#include "agent/steps/steps.h"
#include "base/files.h"
#include "base/log.h"
#include "base/threads.h"
#include "ckpt/parking/park.h"

namespace gpurota::agent {

namespace {

constexpr Seconds kMemoryGap{0.25};

}  // namespace

bool Jobs::any_can_be_stored() const {
  return std::any_of(jobs_.begin(), jobs_.end(), [&](const auto& entry) {
    return can_be_stored(entry.second.record, host_.abilities());
  });
}

void Jobs::watch_memory() {
  if (memory_timer_ || !any_can_be_stored()) return;
  memory_timer_ = loop_.after(kMemoryGap, [this] {
    memory_timer_.reset();
    if (ckpt::HostMemory::available() < host_.store_below()) free_memory();
    watch_memory();
  });
}

/// Stores the parked job that holds the most, one at a time.
void Jobs::free_memory() {
  std::optional<std::pair<Bytes, uint64_t>> largest;
  for (const auto& [id, job] : jobs_) {
    if (!is_reported(job)) continue;
    if (job.memory_wanted) return;
    if (!can_be_stored(job.record, host_.abilities()) || job.record.status().holds_gpus()) continue;
    largest = std::max(largest, std::optional(std::pair(ckpt::total_used(job.record.parked()), id)));
  }
  if (!largest) return;
  jobs_.at(largest->second).memory_wanted = true;
  advance(largest->second);
}

std::vector<Jobs::Spared> Jobs::spare_images(const std::function<bool(const proto::JobRecord&)>& chosen,
                                             bool dry_run) {
  std::vector<Spared> all;
  for (auto& [id, job] : jobs_) {
    // A dump or a restore reads no image but the newest, which is never spared while one can be under way.
    if (!is_reported(job) || !chosen(job.record)) continue;
    proto::JobRecord lean = job.record;
    if (!spare_local_images(lean)) continue;
    const JobDirectory directory = directory_of(host_, id);
    std::vector<Spared> spared;
    for (const proto::KeptImage& image : job.record.images()) {
      if (image.info().local() && !keeps_locally(lean, image.info().number()))
        spared.push_back({id, image.info(), directory.image(image.info().number())});
    }
    if (!dry_run) {
      publish_images(lean);
      std::swap(job.record, lean);
      if (!persist(job, read_clocks())) {
        std::swap(job.record, lean);
        continue;
      }
      // Under another name it can be deleted at leisure, even if the job fetches that image again meanwhile.
      for (Spared& image : spared) {
        const std::string doomed = image.path + ".spared";
        if (rename_path(image.path, doomed)) image.path = doomed;
      }
    }
    all.insert(all.end(), spared.begin(), spared.end());
  }
  return all;
}

bool Jobs::make_room(uint64_t id, Shortage shortage) {
  const uint32_t owner = jobs_.at(id).record.assignment().spec().owner().uid();
  const auto spared = spare_images(
      [&](const proto::JobRecord& job) {
        return shortage == Shortage::kHosts || job.assignment().spec().owner().uid() == owner;
      },
      false);
  if (spared.empty()) return false;
  log::info("deleting {} spare images to make room for job {}", spared.size(), id);
  run_detached([this, id, spared] {
    for (const Spared& image : spared) (void)remove_tree(image.path);
    loop_.post([this, id] {
      jobs_.at(id).working = false;
      advance(id);
    });
  });
  return true;
}

}  // namespace gpurota::agent
