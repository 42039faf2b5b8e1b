// Deletes the images that nobody needs: by a sweep of the shared tier, and for `gpurota images prune`.

#include "agent/storage/local_images.h"
#include "agent/storage/storage.h"
#include "base/files.h"
#include "base/log.h"
#include "base/threads.h"

namespace gpurota::agent {

using ckpt::tiers::SharedTier;
using ckpt::tiers::Transfer;

namespace {

constexpr Seconds kSweepGap{3600};
constexpr size_t kMostUnswept = 1000;

/// Blocks. `only` is one job, or 0 for all.
Result<proto::ImageList> sweep(const Host& host, const ImageCensus& census, uint64_t only, bool dry_run) {
  const auto removed = std::make_shared<proto::ImageList>();
  TRY(host.tiers.use([=, id = host.tiers.id()](const SharedTier& tier, Transfer& transfer) -> Result<> {
    for (const uint64_t job : only != 0 ? std::vector{only} : TRY(tier.jobs())) {
      std::function<bool(uint64_t)> unwanted;
      if (!census.has_ended(job)) unwanted = [&](uint64_t number) { return census.is_garbage(job, number); };
      for (const ckpt::tiers::Removal& removal : TRY(tier.remove(job, unwanted, dry_run, transfer))) {
        proto::ImageView& view = *removed->add_images();
        view.set_job(job);
        view.mutable_image()->set_number(removal.number);
        view.mutable_image()->set_tier(id);
        view.set_freed_bytes(removal.freed.count);
      }
      TRY(transfer.advance());
    }
    return {};
  }));
  return *removed;
}

}  // namespace

void Storage::sweep_all_in(Seconds delay) {
  sweep_timer_ = loop_.after(delay, [this] {
    sweep_soon(0);
    sweep_all_in(kSweepGap);
  });
}

void Storage::sweep_soon(uint64_t job) {
  if (host_.tiers.id().empty()) return;
  unswept_.insert(unswept_.size() < kMostUnswept ? job : 0);
  sweep_next();
}

/// What a failure leaves is found by the next sweep of all.
void Storage::sweep_next() {
  if (unswept_.empty() || std::exchange(sweeping_, true)) return;
  const uint64_t job = unswept_.extract(unswept_.begin()).value();
  take_census(job, sweep_request_, [this, job](Result<ImageCensus> census) {
    run_detached([this, job, census = std::move(census)] {
      if (const auto swept = census ? sweep(host_, *census, job, false) : census.error(); !swept)
        log::debug("the shared tier was not swept: {}", swept.error().message);
      loop_.post([this] {
        sweeping_ = false;
        sweep_next();
      });
    });
  });
}

void Storage::prune(const proto::TendImages& request, const Result<ImageCensus>& census, const Reply& reply) {
  const auto chosen = [&](const proto::JobRecord& job) {
    return request.job() == 0 || job.status().job() == request.job();
  };
  const auto spared = census ? jobs_.spare_images(chosen, request.dry_run()) : std::vector<Jobs::Spared>();
  run_detached([this, request, census, reply, spared] {
    const auto work = [&]() -> Result<proto::ImageList> {
      if (!census) return census.error();
      proto::ImageList list;
      std::vector<std::string> paths;
      for (const Jobs::Spared& image : spared) {
        const Bytes before = bytes_only_in(paths);
        paths.push_back(image.path);
        proto::ImageView& view = *list.add_images() = view_of(image.job, image.info, Tier::kLocal);
        view.set_freed_bytes((bytes_only_in(paths) - before).count);
      }
      for (const std::string& path : request.dry_run() ? std::vector<std::string>() : paths)
        TRY(remove_tree(path));
      if (!request.dry_run() && request.job() == 0) host_.tiers.expire(Seconds(0));
      if (!host_.tiers.id().empty())
        list.MergeFrom(TRY(sweep(host_, *census, request.job(), request.dry_run())));
      return list;
    };
    loop_.post([this, reply, list = work()] {
      pruning_ = false;
      answer(reply, list ? listing(*list) : failure(proto::Failure::REFUSED, list.error().message));
    });
  });
}

}  // namespace gpurota::agent
