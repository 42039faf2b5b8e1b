#include "agent/storage/tiers.h"

#include <cstdio>

#include "base/files.h"
#include "base/log.h"
#include "proto/job_directory.pb.h"
#include "proto/shared_image.pb.h"
#include "proto/stored.h"

namespace gpurota::agent {

using ckpt::tiers::SharedTier;
using ckpt::tiers::Transfer;

namespace {

/// An agent must not wait long to start, since the jobs that it left are waiting for it.
constexpr Seconds kStartPatience{10};

proto::Progress progress_of(const char* doing, const Transfer& transfer) {
  proto::Progress progress;
  progress.set_doing(doing);
  progress.set_done_bytes(transfer.done().count);
  progress.set_total_bytes(transfer.total().count);
  return progress;
}

bool is_ready(const auto& future) { return future.wait_for(Seconds(0)) == std::future_status::ready; }

}  // namespace

Result<> Tiers::open() {
  TRY(remove_tree(incoming()));
  const std::string& path = config_.shared_tier;
  if (path.empty()) return {};
  const std::string memory = config_.state_directory + "/tier";
  auto known = proto::load_message<proto::TierRecord>(memory);
  if (!known && known.error().os_code != ENOENT) return known.error();
  // An empty directory where there was a tier is more likely a missing mount than a new tier.
  const bool is_new = !known || known->path() != path;
  const auto found = std::make_shared<std::string>();
  const Result<> read = ckpt::tiers::Watchdog(std::min(config_.shared_timeout, kStartPatience))
                            .run(std::make_shared<Transfer>(), [=](Transfer& /*unused*/) -> Result<> {
                              *found = TRY(ckpt::tiers::tier_id(path, is_new));
                              return {};
                            });
  if (!read && is_new) return read.error().within("the shared tier cannot be used");
  id_ = read ? *found : known->id();
  if (!read) {
    log::warn(
        "images stay on this host until the shared tier is back: {}; if it was emptied on purpose, "
        "remove {} and restart the agent",
        read.error().message, memory);
  }
  if (!is_new && known->id() == id_) return {};
  proto::TierRecord record;
  record.set_path(path);
  record.set_id(id_);
  return proto::save_message(memory, record);
}

Result<> Tiers::run(const TransferPtr& transfer, Work work) {
  if (id_.empty()) return fail("this host has no shared tier");
  const auto host = proto::load_message<proto::HostRecord>(config_.state_directory + "/host");
  return watchdog_.run(transfer, [tier = SharedTier(config_.shared_tier, id_, host ? host->cluster() : ""),
                                  work = std::move(work)](Transfer& watched) { return work(tier, watched); });
}

Result<> Tiers::use(Work work) { return run(std::make_shared<Transfer>(), std::move(work)); }

Result<std::string> Tiers::put(const ckpt::tiers::Offer& offer) {
  const auto transfer = std::make_shared<Transfer>();
  {
    const std::lock_guard lock(mutex_);
    departures_[offer.job] = transfer;
  }
  const auto digest = std::make_shared<std::string>();
  const Result<> copied = run(transfer, [=](const SharedTier& tier, Transfer& watched) -> Result<> {
    *digest = TRY(tier.put(offer, watched));
    return {};
  });
  const std::lock_guard lock(mutex_);
  std::erase_if(departures_, [&](const auto& entry) { return entry.second == transfer; });
  TRY(copied);
  return *digest;
}

Result<proto::ParkedState> Tiers::download(uint64_t job, const proto::ImageInfo& image,
                                           const Arrival& arrival) {
  TRY(make_directories(arrival.directory, 0700));
  const auto parked = std::make_shared<proto::ParkedState>();
  const ckpt::tiers::SharedRef wanted{job, image.number(), image.digest()};
  TRY(run(arrival.transfer,
          [=, to = arrival.directory](const SharedTier& tier, Transfer& watched) -> Result<> {
            const auto folder = TRY(ckpt::tiers::Folder::open(to));
            *parked = TRY(tier.get(wanted, &folder, watched));
            return {};
          }));
  return *parked;
}

Result<Tiers::Arrival> Tiers::bring(uint64_t job, const proto::ImageInfo& image) {
  std::promise<Result<proto::ParkedState>> promise;
  const Arrival fresh{image.digest(),
                      fmt::format("{}/{}.{}", incoming(), job, TRY(ckpt::tiers::random_name())),
                      monotonic_now(), std::make_shared<Transfer>(), promise.get_future().share()};
  std::unique_lock lock(mutex_);
  Arrival& slot = arrivals_[job];
  const bool of_use = slot.digest == image.digest() && slot.transfer && !slot.transfer->cancelled();
  const Arrival outdated = of_use ? Arrival() : std::exchange(slot, fresh);
  slot.began = fresh.began;
  Arrival arrival = slot;
  lock.unlock();
  if (outdated.transfer) forget(job, outdated);
  if (!of_use) promise.set_value(download(job, image, arrival));
  if (const auto& result = arrival.result.get(); !result) {
    forget(job, arrival);
    return result.error();
  }
  return arrival;
}

void Tiers::forget(uint64_t job, const Arrival& arrival) {
  {
    const std::lock_guard lock(mutex_);
    const auto found = arrivals_.find(job);
    if (found != arrivals_.end() && found->second.transfer == arrival.transfer) arrivals_.erase(found);
  }
  arrival.transfer->cancel();
  (void)remove_tree(arrival.directory);
}

Result<proto::ParkedState> Tiers::fetch(uint64_t job, const proto::ImageInfo& image, const std::string& to) {
  TRY(remove_tree(to));
  // Once it is out of the table, `expire` cannot delete it.
  const auto claim = [&](const Arrival& brought) {
    const std::lock_guard lock(mutex_);
    const auto found = arrivals_.find(job);
    if (found == arrivals_.end() || found->second.transfer != brought.transfer) return false;
    arrivals_.erase(found);
    return true;
  };
  Arrival arrival = TRY(bring(job, image));
  while (!claim(arrival)) arrival = TRY(bring(job, image));
  const Result<> placed = ::rename(arrival.directory.c_str(), to.c_str()) == 0
                              ? sync_path(parent_of(to))
                              : fail_errno("cannot create {}", to);
  forget(job, arrival);
  TRY(placed);
  return arrival.result.get();
}

Result<std::string> Tiers::prefetch(uint64_t job, const proto::ImageInfo& image) {
  return TRY(bring(job, image)).directory;
}

void Tiers::expire(Seconds age) {
  // Taken out first, so that no fetch can claim a copy that is about to be deleted.
  std::map<uint64_t, Arrival> expired;
  std::unique_lock lock(mutex_);
  for (auto next = arrivals_.begin(); next != arrivals_.end();) {
    const auto entry = next++;
    if (is_ready(entry->second.result) && monotonic_now() - entry->second.began >= age)
      expired.insert(arrivals_.extract(entry));
  }
  lock.unlock();
  for (const auto& [job, arrival] : expired) forget(job, arrival);
}

void Tiers::abandon(uint64_t job) {
  const std::lock_guard lock(mutex_);
  if (const auto found = departures_.find(job); found != departures_.end()) found->second->cancel();
  if (const auto found = arrivals_.find(job); found != arrivals_.end()) found->second.transfer->cancel();
}

std::optional<proto::Progress> Tiers::progress(uint64_t job) const {
  const std::lock_guard lock(mutex_);
  if (const auto found = arrivals_.find(job); found != arrivals_.end() && !is_ready(found->second.result))
    return progress_of("copying from the shared tier", *found->second.transfer);
  if (const auto found = departures_.find(job); found != departures_.end())
    return progress_of("copying to the shared tier", *found->second);
  return std::nullopt;
}

}  // namespace gpurota::agent
