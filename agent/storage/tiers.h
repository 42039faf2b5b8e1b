// This host's use of the shared tier. Thread-safe. Whatever blocks does so for as long as the work goes on,
// and no longer than the `shared-timeout` once it stands still, so none of that belongs on the event loop.
#pragma once

#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "agent/config.h"
#include "ckpt/tiers/shared_tier.h"
#include "proto/job.pb.h"

namespace gpurota::agent {

class Tiers {
 public:
  explicit Tiers(const Config& config) : config_(config), watchdog_(config.shared_timeout) {}

  /// Once, at the start. A tier that this host has used before may be away; a new one must answer.
  Result<> open();
  /// Empty if there is none.
  [[nodiscard]] const std::string& id() const { return id_; }

  /// Returns the digest.
  Result<std::string> put(const ckpt::tiers::Offer& offer);
  /// Makes `to` a checked copy of the image, from what `prefetch` has brought if it can.
  Result<proto::ParkedState> fetch(uint64_t job, const proto::ImageInfo& image, const std::string& to);
  /// Brings a copy to this host's disk, for a `fetch` that may follow, and returns where it lies.
  Result<std::string> prefetch(uint64_t job, const proto::ImageInfo& image);
  /// Deletes what was prefetched and has not been asked for in `age`.
  void expire(Seconds age);

  /// Runs `work`, which must own all that it uses, under the watchdog.
  using Work = std::function<Result<>(const ckpt::tiers::SharedTier&, ckpt::tiers::Transfer&)>;
  Result<> use(Work work);

  /// These two do not block.
  void abandon(uint64_t job);
  [[nodiscard]] std::optional<proto::Progress> progress(uint64_t job) const;

 private:
  using TransferPtr = std::shared_ptr<ckpt::tiers::Transfer>;
  struct Arrival {
    std::string digest;
    std::string directory;
    Seconds began{};
    TransferPtr transfer;
    std::shared_future<Result<proto::ParkedState>> result;
  };

  Result<> run(const TransferPtr& transfer, Work work);
  /// The job's copy of this image: one that is here or on its way, or else a new one. Waits for it.
  Result<Arrival> bring(uint64_t job, const proto::ImageInfo& image);
  Result<proto::ParkedState> download(uint64_t job, const proto::ImageInfo& image, const Arrival& arrival);
  void forget(uint64_t job, const Arrival& arrival);
  [[nodiscard]] std::string incoming() const { return config_.state_directory + "/incoming"; }

  const Config& config_;
  ckpt::tiers::Watchdog watchdog_;
  std::string id_;
  mutable std::mutex mutex_;
  /// By job.
  std::map<uint64_t, TransferPtr> departures_;
  std::map<uint64_t, Arrival> arrivals_;
};

}  // namespace gpurota::agent
