#include "scheduler/leader/jobs/destinations.h"

#include <utility>

#include "proto/image_fit.h"

namespace gpurota::leader {
namespace {

/// A store, a copy and a restore each take about as long as a park and an unpark, or longer.
constexpr double kMoveInSwitches = 4;
constexpr size_t kMostCachedSets = 1024;

/// What an image of the job would be like, if its host can share one.
std::optional<proto::ImageInfo> image_to_come(const State& state, const Job& job) {
  const proto::HostInfo& host = state.hosts.at(job.host()).info;
  const proto::Abilities& can = host.diagnosis().abilities();
  if (host.tier().empty() || !can.store() || !can.move() || is_adopted(job) || job.gang() ||
      !job.spec().host().empty() || !job.obstacles().empty() || is_tied_to_gpus(job) ||
      job.assignment().gpus().empty())
    return std::nullopt;
  proto::ImageInfo image;
  image.set_tier(host.tier());
  *image.mutable_needs() = proto::needs_on(host, job.assignment().gpus(0));
  return image;
}

/// `key` stands for all that `suits` knows apart from the host.
template <class Suits>
std::shared_ptr<const policy::HostSet> hosts_that(const State& state, const std::string& key, Suits suits) {
  if (state.destinations.size() >= kMostCachedSets) state.destinations.clear();
  std::shared_ptr<const policy::HostSet>& cached = state.destinations[key];
  if (cached) return cached;
  policy::HostSet hosts{.id = ++state.last_host_set};
  for (const auto& [name, host] : state.hosts) {
    if (takes_jobs(host) && suits(host)) hosts.names.insert(name);
  }
  return cached = std::make_shared<const policy::HostSet>(std::move(hosts));
}

bool is_more_than_own(const policy::HostSet& hosts, const Job& job) {
  return hosts.names.size() > (job.on_host() ? hosts.names.count(job.host()) : 0);
}

}  // namespace

const proto::ImageInfo* shared_image(const Job& job) {
  if (job.state() != proto::STATE_STORED || job.images().empty() || !is_shared(job.images(0))) return nullptr;
  const proto::ImageInfo& image = job.images(0);
  // A job that was sent to its host with an older image, and has not run there, has nothing better.
  const auto& sent = job.assignment().images();
  const bool is_best = image.current() || !job.on_host() ||
                       (is_arriving(job) && !sent.empty() && sent[0].number() >= image.number());
  return is_best ? &image : nullptr;
}

const proto::ImageInfo* portable_image(const Job& job) {
  return has_tied_images(job) ? nullptr : shared_image(job);
}

bool keeps_shared_images(const State& state, const Job& job) {
  const bool can_move = state.hosts.at(job.host()).info.diagnosis().abilities().move();
  const bool needs_no_gpu = !job.images().empty() && job.images(0).needs().gpu_model().empty();
  return !has_tied_images(job) && (can_move || needs_no_gpu);
}

std::optional<std::string> why_not_on(const Host& host, const Job& job, const proto::ImageInfo& image) {
  const proto::HostInfo& info = host.info;
  for (const proto::Mismatch& mismatch : job.mismatches()) {
    if (mismatch.host() == info.name()) return mismatch.message();
  }
  const bool has_copy = job.on_host() && job.host() == info.name();
  if (!has_copy && info.tier() != image.tier()) {
    return fmt::format("{} {}", info.name(),
                       info.tier().empty() ? "has no shared tier" : "has another shared tier than its image");
  }
  if (auto why = proto::misfit(info, image.needs())) return why;
  if (has_copy) return std::nullopt;
  const proto::Abilities& can = info.diagnosis().abilities();
  if (!can.store()) return info.name() + " cannot restore jobs";
  if (!can.move() && !image.needs().gpu_model().empty())
    return info.name() + " cannot move a job to other GPUs";
  if (!runs_jobs_of(info, job.spec().owner().uid()))
    return fmt::format("the agent of {} runs only the jobs of uid {}", info.name(), info.agent_uid());
  return std::nullopt;
}

std::shared_ptr<const policy::HostSet> destinations_of(const State& state, const Job& job,
                                                       const proto::ImageInfo& image) {
  // All that `why_not_on` reads of the job. Its own host counts only where it would not do as any other.
  std::string key = fmt::format("{}\n{}\n", image.tier(), job.spec().owner().uid());
  for (const proto::Mismatch& mismatch : job.mismatches()) key += mismatch.host() + ",";
  if (job.on_host()) {
    const proto::HostInfo& own = state.hosts.at(job.host()).info;
    const proto::Abilities& can = own.diagnosis().abilities();
    if (own.tier() != image.tier() || !can.store() || !can.move()) key += "\n" + job.host();
  }
  key += "\n" + image.needs().SerializeAsString();
  return hosts_that(state, key, [&](const Host& host) { return !why_not_on(host, job, image); });
}

std::shared_ptr<const policy::HostSet> gang_hosts(const State& state, const Job& job) {
  const uint32_t uid = job.spec().owner().uid();
  return hosts_that(state, std::to_string(uid), [&](const Host& host) {
    return can_join_gangs(host.info) && runs_jobs_of(host.info, uid);
  });
}

bool has_other_host(const State& state, const Job& job) {
  return is_more_than_own(*destinations_of(state, job, *portable_image(job)), job);
}

std::shared_ptr<const policy::HostSet> destinations_once_stored(const State& state, const Job& job) {
  const auto image = image_to_come(state, job);
  auto hosts = image ? destinations_of(state, job, *image) : nullptr;
  return hosts && is_more_than_own(*hosts, job) ? hosts : nullptr;
}

bool could_move_anywhere(const State& state, const Job& job) {
  // Somebody is waiting for the others.
  if (job.spec().job_class() != proto::CLASS_BATCH || job.spec().on_preempt() != proto::ON_PREEMPT_SUSPEND)
    return false;
  const auto image = image_to_come(state, job);
  return image && destinations_of(state, job, *image)->names.size() == state.hosts_with_gpus;
}

Seconds moving_cost(const Job& job) {
  return Seconds(1 + kMoveInSwitches * (job.suspend_cost_s() + job.resume_cost_s()));
}

}  // namespace gpurota::leader
