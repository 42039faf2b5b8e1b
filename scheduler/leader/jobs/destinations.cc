#include "scheduler/leader/jobs/destinations.h"

#include <algorithm>
#include <utility>

#include "proto/image_fit.h"
#include "scheduler/leader/jobs/goals.h"
#include "scheduler/leader/jobs/idleness.h"
#include "scheduler/leader/planning/planning.h"

namespace gpurota::leader {
namespace {

constexpr Seconds kLookEvery{1};
constexpr size_t kSearchesPerLook = 16;
/// A job that is being moved reserves nothing, so many could set out for the same free GPU.
constexpr size_t kMostMovesAtOnce = 4;
/// A store, a copy and a restore each take about as long as a park and an unpark, or longer.
constexpr double kMoveInSwitches = 4;
/// Busy hosts never show room to a job that is tied to another. So one that has waited this many moves' time,
/// and at least this long, is stored anyway, and then competes for all of them.
constexpr double kLongWaitInMoves = 20;
constexpr Seconds kLongWait{60};
constexpr Seconds kMoveRetry{300};
constexpr size_t kMostCachedSets = 1024;

/// What an image of the job would be like, if its host can share one.
std::optional<proto::ImageInfo> image_to_come(const State& state, const Job& job) {
  const proto::HostInfo& host = state.hosts.at(job.host()).info;
  const proto::Abilities& can = host.diagnosis().abilities();
  if (host.tier().empty() || !can.store() || !can.move() || is_adopted(job) || job.gang() ||
      !job.spec().host().empty() || !job.obstacles().empty() || job.bound_to_gpus() ||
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

bool waits_parked(const Job& job) {
  return job.on_host() && !job.has_holding() && job.state() == proto::STATE_PARKED && !is_held(job) &&
         !is_idle(job) && !job.cancelled() && !is_deferred(job);
}

void follow_hosts(State& state) {
  state.destinations.clear();
  for (const auto& [id, job] : state.jobs) {
    if (job.has_holding()) {
      tell_mobility(state, job);
    } else if (portable_image(job) != nullptr || job.gang()) {
      state.policy->set_suspension(id, suspension_of(state, job), state.now);
      state.policy_has_news = true;
    } else if (waits_parked(job)) {
      state.parked.insert(id);
    }
  }
}

/// False if the job need not be looked at again until it or some host changes.
bool look_at(State& state, Job& job) {
  const auto image = waits_parked(job) ? image_to_come(state, job) : std::nullopt;
  const auto hosts = image ? destinations_of(state, job, *image) : nullptr;
  if (!hosts || !is_more_than_own(*hosts, job)) return false;
  if (!job.settled() || !state.reachable(job) || state.now < Seconds(job.leave_retry_at()) ||
      state.moving.size() >= kMostMovesAtOnce)
    return true;
  const Seconds cost = moving_cost(job);
  // An interactive job was idle for most of that time, and to store it stops its prompt.
  const bool interactive = job.spec().job_class() == proto::CLASS_INTERACTIVE;
  const Seconds waited = interactive ? Seconds(0) : state.now - Seconds(job.released_at());
  if (waited < std::max(kLongWait, kLongWaitInMoves * cost) &&
      !state.policy->gains_by_moving(job.id(), *hosts, cost, state.now))
    return true;
  job.set_leave_retry_at((state.now + kMoveRetry).count());
  state.moving.insert(job.id());
  assign(state, job, proto::GOAL_STORE, "stored so that it can go on from any host");
  return true;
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
  return job.bound_to_gpus() ? nullptr : shared_image(job);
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
  if (info.agent_uid() != 0 && info.agent_uid() != job.spec().owner().uid())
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
    return can_join_gangs(host.info) && (host.info.agent_uid() == 0 || host.info.agent_uid() == uid);
  });
}

bool has_other_host(const State& state, const Job& job) {
  return is_more_than_own(*destinations_of(state, job, *portable_image(job)), job);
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

void tend_moves(State& state) {
  if (std::exchange(state.hosts_have_changed, false)) follow_hosts(state);
  if (state.parked.empty() || state.now < state.next_move_look) return;
  state.next_move_look = state.now + kLookEvery;
  std::erase_if(state.moving, [&](JobId id) {
    const auto job = state.jobs.find(id);
    return job == state.jobs.end() || job->second.settled() || !state.reachable(job->second) ||
           job->second.assignment().goal() != proto::GOAL_STORE;
  });
  for (size_t left = std::min(kSearchesPerLook, state.parked.size()); left > 0; --left) {
    auto next = state.parked.upper_bound(state.last_looked_at);
    if (next == state.parked.end()) next = state.parked.begin();
    state.last_looked_at = *next;
    const auto job = state.jobs.find(*next);
    if (job == state.jobs.end() || !look_at(state, job->second)) state.parked.erase(next);
  }
}

}  // namespace gpurota::leader
