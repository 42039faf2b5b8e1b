#include "scheduler/policy/search/moves.h"

#include <algorithm>
#include <utility>

#include "scheduler/policy/search/host_offer.h"
#include "scheduler/policy/search/order.h"

namespace gpurota::policy {
namespace {

/// Free GPUs that nobody has reserved, on one host.
struct Gap {
  Host* host;
  GpuMask gpus;
};

struct Clearing {
  Host* host = nullptr;
  GpuMask gpus = 0;
  std::vector<Job*> victims;
  double cost = 0;
};

class MoveSearch {
 public:
  MoveSearch(const Cluster& cluster, const Claim& claim, std::span<Host* const> roomy)
      : cluster_(cluster), claim_(claim), job_(*claim.job) {
    for (Host* host : roomy) {
      if (const GpuMask gpus = host->free() & ~host->reserved.gpus; gpus != 0) gaps_.push_back({host, gpus});
    }
  }

  Found run() {
    if (!job_.spec.parts.empty()) return {};
    Offer offer{.ready = cluster_.now};
    const std::vector<int> sizes = Hosts::layout(job_, cluster_.hosts.all(), claim_.may_use_spares());
    // Hosts are cleared one by one, with no regard for whether they agree in a label.
    if (sizes.size() > 1 && job_.same != 0 && job_.spec.same_value.empty()) return {};
    for (const int gpus : sizes) {
      const std::optional<Clearing> clearing = clear_a_host(gpus);
      if (!clearing) return {std::nullopt, next_yield_};
      offer.seats.push_back(
          {&job_, clearing->host, lowest(clearing->gpus, gpus), clearing->host->needs_of(job_.spec, gpus)});
      offer.victims.insert(offer.victims.end(), clearing->victims.begin(), clearing->victims.end());
    }
    if (offer.victims.empty()) return {std::nullopt, next_yield_};
    return {std::move(offer), next_yield_};
  }

 private:
  /// The cheapest host whose victims fit elsewhere. It and their new GPUs are taken out of the gaps.
  std::optional<Clearing> clear_a_host(int gpus) {
    std::vector<Clearing> clearings;
    for (const Gap& gap : gaps_) {
      if (auto clearing = clearing_of(gap, gpus)) clearings.push_back(std::move(*clearing));
    }
    std::stable_sort(clearings.begin(), clearings.end(),
                     [](const Clearing& a, const Clearing& b) { return a.cost < b.cost; });
    for (const Clearing& clearing : clearings) {
      std::vector<Gap> gaps = gaps_;
      std::erase_if(gaps, [&](const Gap& gap) { return gap.host == clearing.host; });
      const auto rehoused = [&](Job* victim) { return rehouse(*victim, gaps); };
      if (!std::all_of(clearing.victims.rbegin(), clearing.victims.rend(), rehoused)) continue;
      gaps_ = std::move(gaps);
      return clearing;
    }
    return std::nullopt;
  }

  /// Its victims come smallest first.
  std::optional<Clearing> clearing_of(const Gap& gap, int gpus) {
    Host& host = *gap.host;
    // A gap that a victim is to move into is no longer as large as the host says.
    if (gap.gpus != (host.free() & ~host.reserved.gpus)) return std::nullopt;
    if (job_.bound_to != nullptr && job_.bound_to != &host) return std::nullopt;
    const GpuMask allowed = open_gpus(cluster_, claim_, host) & ~host.reserved.gpus;
    Clearing clearing{.host = &host, .gpus = gap.gpus & allowed};
    Resources taken = host.needs_of(job_.spec, gpus);
    std::vector<const Seat*> movable;
    for (const Seat& seat : host.held.seats) {
      taken = taken + seat.resources;
      if ((seat.gpus & allowed) != 0 && may_move_now(*seat.job)) movable.push_back(&seat);
    }
    for (const Seat& seat : host.promised.seats) taken = taken + seat.resources;
    std::stable_sort(movable.begin(), movable.end(),
                     [](const Seat* a, const Seat* b) { return count(a->gpus) < count(b->gpus); });
    for (const Seat* seat : movable) {
      if (count(clearing.gpus) >= gpus) break;
      clearing.gpus |= seat->gpus & allowed;
      clearing.victims.push_back(seat->job);
      clearing.cost += count(seat->gpus) * (seat->job->switching_cost().count() + 1);
      taken = taken - seat->resources;
    }
    if (count(clearing.gpus) < gpus || !taken.fit_in(host.resources())) return std::nullopt;
    return clearing;
  }

  bool may_move_now(const Job& holder) {
    if (!holder.spec.may_move || holder.bound_to != nullptr || holder.phase == Phase::kStopping) return false;
    if (holder.seats.size() > 1 || holder.spec.gpus >= job_.spec.gpus) return false;
    const Time at = std::max(unprotected_at(cluster_, holder),
                             holder.began + kShortStintInCosts * holder.switching_cost());
    if (at > cluster_.now) next_yield_ = std::min(next_yield_, at);
    return at <= cluster_.now;
  }

  /// Takes the tightest gap that `victim` fits in.
  static bool rehouse(Job& victim, std::vector<Gap>& gaps) {
    const int gpus = victim.spec.gpus;
    Gap* best = nullptr;
    for (Gap& gap : gaps) {
      if (count(gap.gpus & gap.host->suiting(victim)) < gpus || (gap.host->spare && victim.allocated))
        continue;
      if (best != nullptr && count(gap.gpus) >= count(best->gpus)) continue;
      if (has_resources({&victim, gap.host, gap.gpus, gap.host->needs_of(victim.spec, gpus)})) best = &gap;
    }
    if (best != nullptr) best->gpus &= ~lowest(best->gpus & best->host->suiting(victim), gpus);
    return best != nullptr;
  }

  const Cluster& cluster_;
  const Claim& claim_;
  Job& job_;
  std::vector<Gap> gaps_;
  Time next_yield_ = kNever;
};

}  // namespace

Found find_move(const Cluster& cluster, const Claim& claim, std::span<Host* const> roomy) {
  return MoveSearch(cluster, claim, roomy).run();
}

bool starts_sooner_elsewhere(Cluster& cluster, Job& job, const HostSet& hosts, Seconds cost) {
  if (job.phase != Phase::kWaiting || job.bound_to == nullptr || waits_for_own_debug_job(job)) return false;
  cluster.accounts.rank();
  const Claim claim = claim_of(cluster, job, is_at_head(job));
  const auto at_home = best_offer(cluster, claim, claim.allocated() ? Reach::kLater : Reach::kFree);
  if (at_home && at_home->ready <= cluster.now + cost) return false;
  Host* const home = std::exchange(job.bound_to, nullptr);
  job.hosts = &hosts;
  const bool found = best_offer(cluster, claim, claim.allocated() ? Reach::kNow : Reach::kFree).has_value();
  job.hosts = nullptr;
  job.bound_to = home;
  return found;
}

}  // namespace gpurota::policy
