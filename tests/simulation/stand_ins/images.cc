// Stands in for CRIU, the image format and the shared tier. An image is one node on a disk; in the shared
// tier, its path is /JOB/NUMBER.

#include <algorithm>

#include "agent/lease.h"
#include "agent/storage/tiers.h"
#include "base/files.h"
#include "base/text.h"
#include "ckpt/call_off.h"
#include "ckpt/criu.h"
#include "ckpt/image/image.h"
#include "tests/simulation/stand_ins/job_start.h"

namespace gpurota {

using simulation::Disk;
using simulation::here;
using simulation::History;
using simulation::Incident;
using simulation::JobCopy;
using simulation::now;
using simulation::reach;
using simulation::world;

namespace {

constexpr Bytes kImageSize = mebibytes(100);

void take_time() { world().timeline.sleep(world().random.between(0.02, world().random.pick({0.2, 0.9}))); }

Result<Disk::Node> sound_image(const Disk& disk, const std::string& path) {
  const Disk::Node* node = disk.find(path);
  if (node != nullptr && !node->damaged) return *node;
  reach("an image was found damaged or missing");
  return Error{path + " is damaged or missing", EBADMSG};
}

Result<> write_image(const std::string& path, Disk::Node node) {
  here().act();
  if (!path_exists(parent_of(path))) return Error{"there is no " + parent_of(path), ENOENT};
  if (free_bytes(path).value_or(0) == 0) {
    reach("an image found the disk full");
    return Error{"the disk is full", ENOSPC};
  }
  here().disk.put(path, std::move(node));
  here().disk.sync();
  here().act();
  return {};
}

/// The variants of that incident.
enum class CriuRun { kDump, kRestore };

bool criu_fails(CriuRun run, int job) {
  if (!here().spring({Incident::Kind::kCriuFails}, static_cast<int>(run))) return false;
  simulation::note_cause({History::Cause::Kind::kCriuFault, job, {}, {now(), now()}});
  return true;
}

std::string shared_path(uint64_t job, uint64_t number) { return fmt::format("/{}/{}", job, number); }

std::string digest_of(const Disk::Node& image) { return fmt::format("digest of {}", *image.image); }

/// Work on the tier, which fails if that is away and can be abandoned.
Result<> use_tier(const ckpt::tiers::Transfer& transfer) {
  take_time();
  if (world().tier_is_away > 0) world().timeline.sleep(world().random.between(0, 4));
  if (transfer.cancelled()) return Error{"it was abandoned", ECANCELED};
  if (world().tier_is_away == 0) return {};
  reach("the shared tier did not answer");
  return Error{"the shared tier does not answer", ETIMEDOUT};
}

}  // namespace

namespace ckpt {

Result<Criu> find_criu(const std::string& /*preferred*/) { return Criu{{"criu"}, "4.1"}; }

Attempt dump(const CriuTask& task, pid_t init, const std::vector<pid_t>& /*pids*/,
             const std::string& /*log_path*/) {
  take_time();
  if (is_called_off(task.work)) return called_off();
  JobCopy* copy = here().copy_with(init);
  if (copy == nullptr) return fail("its processes have ended");
  if (std::any_of(copy->workers.begin(), copy->workers.end(),
                  [](const auto& worker) { return worker.is_on_gpus(); }))
    return fail("CRIU cannot dump a process that is on a GPU");
  if (criu_fails(CriuRun::kDump, copy->job()))
    return Setback(world().random.pick({Setback::Kind::kPassing, Setback::Kind::kLost}), "CRIU failed");
  const uint64_t number = *parse_number<uint64_t>(base_name(task.image));
  world().history.images.push_back({copy->job(), here().index, number, now()});
  world().snapshots.push_back(copy->snapshot());
  TRY(write_image(task.image, {.is_directory = true, .image = world().snapshots.size() - 1}));
  simulation::trace("plan {} has image {}", copy->job(), number);
  return {};
}

Result<proto::ImageManifest> read_manifest(const std::string& image) {
  TRY(sound_image(here().disk, image));
  return proto::ImageManifest();
}

Attempt restore(const CriuTask& task, const proto::ImageManifest& /*manifest*/, RestoreHandover /*handover*/,
                pid_t& init) {
  const size_t image = *TRY(sound_image(here().disk, task.image)).image;
  const History::Image origin = world().history.images[image];
  const agent::JobDirectory directory(parent_of(task.work));
  return simulation::start_copy({.job = origin.job, .image = image}, task.cgroup, directory.status(),
                                [&](pid_t pid) -> Result<> {
                                  init = pid;
                                  take_time();
                                  if (is_called_off(task.work)) {
                                    reach("a restore was called off");
                                    return called_off();
                                  }
                                  if (criu_fails(CriuRun::kRestore, origin.job)) return fail("CRIU failed");
                                  reach(origin.host == here().index ? "a job was restored on its host"
                                                                    : "a job was restored on another host");
                                  return agent::JobLease(directory).await();
                                });
}

Result<image::Sizes> image::sizes(const std::string& /*image*/) { return Sizes{kImageSize, kImageSize}; }

Result<> image::verify(const std::string& image, const Observer& /*observer*/) {
  TRY(sound_image(here().disk, image));
  return {};
}

Result<> image::read_ahead(const std::string& /*image*/, Bytes /*limit*/, const Observer& /*observer*/) {
  return {};
}

Result<std::vector<uint64_t>> tiers::SharedTier::jobs() const {
  std::set<uint64_t> jobs;
  for (const auto& [path, node] : world().shared_tier.nodes()) jobs.insert(std::stoull(path.substr(1)));
  return std::vector(jobs.begin(), jobs.end());
}

Result<std::vector<tiers::Removal>> tiers::SharedTier::remove(uint64_t job,
                                                              const std::function<bool(uint64_t)>& unwanted,
                                                              bool dry_run, Transfer& /*transfer*/) const {
  std::vector<Removal> removals;
  for (const std::string& name : world().shared_tier.list(fmt::format("/{}", job))) {
    const uint64_t number = std::stoull(name);
    if (unwanted && !unwanted(number)) continue;
    removals.push_back({number, kImageSize});
    if (unwanted) reach("a live job's old image was swept");
    if (!dry_run) world().shared_tier.remove(shared_path(job, number));
  }
  return removals;
}

}  // namespace ckpt

namespace agent {

Result<> Tiers::open() {
  if (!config_.shared_tier.empty()) id_ = "tier";
  return {};
}

Result<std::string> Tiers::put(const ckpt::tiers::Offer& offer) {
  const TransferPtr transfer = departures_[offer.job] = std::make_shared<ckpt::tiers::Transfer>();
  TRY(use_tier(*transfer));
  const Disk::Node* local = here().disk.find(offer.directory);
  if (local == nullptr) return Error{"there is no " + offer.directory, ENOENT};
  Disk::Node shared = *local;
  shared.data = offer.parked.SerializeAsString();
  world().shared_tier.put(shared_path(offer.job, offer.number), shared);
  simulation::trace("image {} of job {} is in the shared tier", offer.number, offer.job);
  here().act();
  return digest_of(shared);
}

Result<proto::ParkedState> Tiers::fetch(uint64_t job, const proto::ImageInfo& image, const std::string& to) {
  TRY(remove_tree(to));
  const TransferPtr transfer = arrivals_[job].transfer = std::make_shared<ckpt::tiers::Transfer>();
  TRY(use_tier(*transfer));
  const Disk::Node shared = TRY(sound_image(world().shared_tier, shared_path(job, image.number())));
  if (digest_of(shared) != image.digest()) return Error{"it does not match its digest", EBADMSG};
  TRY(write_image(to, shared));
  proto::ParkedState parked;
  if (!parked.ParseFromString(shared.data)) return Error{"its index is damaged", EBADMSG};
  return parked;
}

Result<std::string> Tiers::prefetch(uint64_t /*job*/, const proto::ImageInfo& /*image*/) {
  return std::string();
}

void Tiers::expire(Seconds /*age*/) {}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is the product's
Result<> Tiers::use(Work work) {
  ckpt::tiers::Transfer transfer;
  TRY(use_tier(transfer));
  return work(ckpt::tiers::SharedTier(config_.shared_tier, id_, ""), transfer);
}

std::optional<proto::Progress> Tiers::progress(uint64_t /*job*/) const { return std::nullopt; }

}  // namespace agent
}  // namespace gpurota
