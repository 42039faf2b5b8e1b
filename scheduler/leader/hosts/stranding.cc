#include "scheduler/leader/hosts/stranding.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "proto/image_fit.h"
#include "proto/names.h"
#include "scheduler/leader/hosts/drains.h"
#include "scheduler/leader/jobs/destinations.h"

namespace gpurota::leader {
namespace {

constexpr size_t kMostJobsNamed = 200;

using Names = std::set<std::string, std::less<>>;

bool is_stored(const Job& job) {
  return job.state() == proto::STATE_STORED && !job.has_holding() && !job.images().empty();
}

/// The one that it has, or else the one that a drain of its host would make.
std::optional<proto::ImageInfo> image_at_stake(const State& state, const Job& job, const Names& upgraded) {
  const bool is_drained = job.on_host() && upgraded.contains(job.host());
  const bool has_processes = job.has_holding() || job.state() == proto::STATE_PARKED;
  proto::ImageInfo image;
  if (is_stored(job)) {
    image = job.images(0);
  } else if (is_drained && has_processes && !job.assignment().gpus().empty()) {
    *image.mutable_needs() = proto::needs_on(state.hosts.at(job.host()).info, job.assignment().gpus(0));
  }
  if (image.needs().driver_version().empty()) return std::nullopt;
  if (is_drained) image.set_tier(state.hosts.at(job.host()).info.tier());
  return image;
}

/// Whether some host could take it now, and none could afterwards.
bool is_stranded(const State& state, const Job& job, const proto::ImageInfo& image, const Names& upgraded) {
  if (!job.spec().host().empty()) return upgraded.contains(job.spec().host());
  if (image.tier().empty() || is_tied_to_gpus(job)) return job.on_host() && upgraded.contains(job.host());
  const auto hosts = destinations_of(state, job, image);
  return !hosts->names.empty() && std::all_of(hosts->names.begin(), hosts->names.end(),
                                              [&](const auto& name) { return upgraded.contains(name); });
}

}  // namespace

std::vector<std::string> stranded_by_upgrade(const State& state, const std::vector<Host*>& hosts) {
  Names upgraded;
  std::map<JobId, std::string> losers;
  proto::ClosureEntry drain;
  drain.set_kind(proto::HOST_DRAINING);
  for (const Host* host : hosts) {
    upgraded.insert(host->info.name());
    const proto::DrainView view = drain_view(state, *host, drain);
    for (const proto::Leaver& leaver : view.jobs()) {
      if (!leaver.loses_state().empty()) losers[leaver.job()] = leaver.loses_state();
    }
  }
  std::vector<std::string> notes;
  size_t stranded = 0;
  for (const auto& [id, job] : state.jobs) {
    if (job.cancelled()) continue;
    const auto image = losers.contains(id) ? std::nullopt : image_at_stake(state, job, upgraded);
    if (!image || !is_stranded(state, job, *image, upgraded) || ++stranded > kMostJobsNamed) continue;
    notes.push_back(fmt::format("a new driver would strand job {} of {}: {}, and its image needs driver {}",
                                id, user_name(job.spec().owner()),
                                is_stored(job) ? "it is stored" : "this drain stores it",
                                image->needs().driver_version()));
  }
  if (stranded > 0) {
    notes.push_back(
        fmt::format("jobs that a new driver would strand: {}; if the hook changes the driver, let them end "
                    "first, or leave out a host that can take them",
                    stranded));
  }
  size_t named = 0;
  for (const auto& [id, fate] : losers) {
    if (++named <= kMostJobsNamed) notes.push_back(fmt::format("job {} loses its state: {}", id, fate));
  }
  if (named > kMostJobsNamed) notes.push_back(fmt::format("jobs that lose their state: {}", named));
  return notes;
}

}  // namespace gpurota::leader
