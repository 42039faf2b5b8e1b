#include "agent/slicing/turns.h"

#include <algorithm>
#include <functional>
#include <tuple>
#include "base/ranges.h"

namespace gpurota::agent {
namespace {

using Phase = Turns::Phase;
using Tenant = Turns::Tenant;

// These times are in slices.
/// How far a waiter's credit must be ahead of the holder's. At equal weights that makes a turn one slice.
constexpr double kLead = 0.5;
/// Keeps a job that comes and goes from turning all of the GPU's time into handovers.
constexpr double kShortestTurn = 0.02;
/// Between serve jobs.
constexpr double kServeTurn = 0.1;
/// A serve job may save up its weight of this much time.
constexpr double kServeWindow = 10;
constexpr double kTick = 0.05;

constexpr Seconds kShortestTick{0.0005};
/// A process that dies does not say so, and is noticed at the next tick.
constexpr Seconds kLongestTick{0.01};
constexpr Seconds kLeastPatience{0.025};
/// How often quiet co-tenants are looked at, for a damaged page or a lost wake-up.
constexpr Seconds kQuietTick{0.25};
constexpr int kMostMissedDrains = 2;
constexpr int kMostDamages = 5;

bool uses(const Tenant& tenant, const std::string& gpu) { return contains(tenant.seat.gpus, gpu); }

double weight_of(const Tenant& tenant) { return std::clamp(tenant.seat.weight, 1U, 100U) / 100.0; }

int tier(const Tenant& tenant) {
  if (!tenant.seat.serve) return 1;
  return tenant.spent ? 0 : 2;
}

bool goes_before(const Tenant* one, const Tenant* other) {
  const auto rank = [](const Tenant& tenant) {
    return std::tuple(-tier(tenant), tenant.seat.serve ? Seconds{} : -tenant.credit, tenant.waiting_since,
                      tenant.seat.job);
  };
  return rank(*one) < rank(*other);
}

/// Moves a credit, but not further out of its bounds. Overrun is charged in full, however deep the debt.
void add_credit(Tenant& tenant, Seconds change, Seconds least, Seconds most) {
  if (tenant.holds() && tenant.phase != Phase::kOpen) least = -Seconds::max();
  tenant.credit =
      std::clamp(tenant.credit + change, std::min(least, tenant.credit), std::max(most, tenant.credit));
}

}  // namespace

std::optional<std::string> Tenant::offence() const {
  if (missed_drains >= kMostMissedDrains)
    return "its GPU work keeps running on long after its turn has ended";
  if (damages >= kMostDamages) return "it keeps overwriting its control page";
  return std::nullopt;
}

const Tenant* Turns::find(uint64_t job) const {
  const auto found = tenants_.find(job);
  return found != tenants_.end() ? &found->second : nullptr;
}

template <class Matches>
bool Turns::any_rival(const Tenant& tenant, Matches matches) const {
  return std::any_of(tenant.rivals.begin(), tenant.rivals.end(),
                     [&](uint64_t job) { return matches(tenants_.at(job)); });
}

bool Turns::has_serve_rival(const Tenant& tenant) const {
  return any_rival(tenant, [](const Tenant& rival) { return rival.seat.serve; });
}

void Turns::find_rivals() {
  for (auto& [job, tenant] : tenants_) {
    tenant.rivals.clear();
    for (const auto& entry : tenants_) {
      const auto common = [&](const std::string& gpu) { return uses(entry.second, gpu); };
      if (entry.first != job && std::any_of(tenant.seat.gpus.begin(), tenant.seat.gpus.end(), common))
        tenant.rivals.push_back(entry.first);
    }
  }
}

void Turns::seat(Seconds now, const Seat& seat, Phase found) {
  advance(now);
  const auto [entry, is_new] = tenants_.try_emplace(seat.job);
  Tenant& tenant = entry->second;
  tenant.seat = seat;
  find_rivals();
  if (is_new) {
    tenant.usual_patience = kLeastPatience;
    if (seat.serve) tenant.credit = weight_of(tenant) * kServeWindow * settings_.slice;
  } else if (tenant.leaving) {
    tenant.leaving = false;
    tenant.sliced = tenant.timed = {};
  } else {
    return;
  }
  enter(tenant, found);
  const bool clashes = found == Phase::kOpen && any_rival(tenant, std::mem_fn(&Tenant::holds));
  if (clashes || found == Phase::kDraining) end_turn(tenant);
}

void Turns::unseat(Seconds now, uint64_t job) {
  advance(now);
  const auto found = tenants_.find(job);
  if (found == tenants_.end()) return;
  Tenant& tenant = found->second;
  tenant.leaving = true;
  if (tenant.phase == Phase::kOpen) end_turn(tenant);
  if (tenant.phase == Phase::kRetrying) enter(tenant, Phase::kDraining);
  if (!tenant.holds()) vacate(now, job);
}

void Turns::vacate(Seconds now, uint64_t job) {
  advance(now);
  const Tenant* tenant = find(job);
  if (tenant == nullptr || !tenant->leaving) return;
  tenants_.erase(job);
  find_rivals();
}

void Turns::observe(Seconds now, uint64_t job, Signs signs) {
  advance(now);
  const auto found = tenants_.find(job);
  if (found == tenants_.end()) return;
  if (!found->second.signs.waiting) found->second.waiting_since = now;
  found->second.signs = signs;
}

void Turns::note_damage(Seconds now, uint64_t job) {
  advance(now);
  const auto found = tenants_.find(job);
  if (found == tenants_.end()) return;
  // It may have opened its gate or hidden its queued work, for a time that cannot be known.
  found->second.credit -= settings_.slice;
  ++found->second.damages;
}

/// Its part of what the batch jobs get, on the GPU of its own that is most in demand.
double Turns::share_of(const Tenant& tenant) const {
  double most = 0;
  for (const std::string& gpu : tenant.seat.gpus) {
    double others = 0;
    for (const uint64_t job : tenant.rivals) {
      const Tenant& rival = tenants_.at(job);
      if (!rival.seat.serve && (rival.holds() || rival.waits()) && uses(rival, gpu))
        others += weight_of(rival);
    }
    most = std::max(most, others);
  }
  return weight_of(tenant) / (weight_of(tenant) + most);
}

void Turns::settle_batch(Tenant& tenant, Seconds elapsed) const {
  const auto holds = [](const Tenant& rival) { return !rival.seat.serve && rival.holds(); };
  if (!tenant.holds() && !(tenant.waits() && any_rival(tenant, holds))) return;
  add_credit(tenant, (share_of(tenant) - (tenant.holds() ? 1 : 0)) * elapsed, -settings_.slice,
             settings_.slice);
}

void Turns::settle_serve(Tenant& tenant, Seconds elapsed) const {
  const Seconds one_slice = weight_of(tenant) * settings_.slice;
  const bool pays = tenant.holds() && any_rival(tenant, std::mem_fn(&Tenant::waits));
  // What it is kept waiting for stays owed to it.
  add_credit(tenant, (weight_of(tenant) - (pays ? 1 : 0)) * elapsed, -settings_.slice,
             tenant.waits() ? Seconds::max() : kServeWindow * one_slice);
  if (tenant.credit <= Seconds{}) tenant.spent = true;
  if (tenant.credit >= one_slice) tenant.spent = false;
}

void Turns::advance(Seconds now) {
  const Seconds elapsed = now - now_;
  if (elapsed <= Seconds{}) return;
  now_ = now;
  for (auto& [job, tenant] : tenants_) {
    if (tenant.holds()) tenant.sliced += elapsed;
    if (tenant.holds() && !tenant.rivals.empty()) tenant.timed += elapsed;
    tenant.seat.serve ? settle_serve(tenant, elapsed) : settle_batch(tenant, elapsed);
  }
}

void Turns::enter(Tenant& tenant, Phase phase) const {
  tenant.phase = phase;
  tenant.phase_began = tenant.waiting_since = now_;
  tenant.signs.drained = false;
}

void Turns::end_turn(Tenant& tenant) const {
  enter(tenant, Phase::kDraining);
  tenant.turn_ended = now_;
  tenant.patience = tenant.usual_patience;
}

void Turns::follow_drain(Tenant& tenant, bool may_open) const {
  const Seconds lasted = now_ - tenant.phase_began;
  const bool overdue =
      now_ - tenant.turn_ended >=
      (tenant.offence() ? std::min(settings_.slice, settings_.drain_limit) : settings_.drain_limit);
  if (tenant.phase == Phase::kRetrying) {
    if (lasted < tenant.patience / 8 && !overdue) return;
    tenant.patience *= 1.25;
    enter(tenant, Phase::kDraining);
  } else if (tenant.signs.drained) {
    // A job with long kernels should not be taken for one that is stuck.
    const Seconds learnt = std::max(2 * lasted, 0.9 * tenant.usual_patience);
    tenant.usual_patience = std::max(kLeastPatience, std::min(learnt, settings_.drain_limit / 8));
    if (tenant.missed_drains < kMostMissedDrains) tenant.missed_drains = 0;
    enter(tenant, Phase::kOut);
  } else if (overdue) {
    ++tenant.missed_drains;
    enter(tenant, Phase::kOut);
  } else if (may_open && !tenant.leaving && tenant.signs.waiting && lasted >= tenant.patience &&
             !any_rival(tenant, std::mem_fn(&Tenant::holds))) {
    enter(tenant, Phase::kRetrying);
  }
}

bool Turns::gives_way(const Tenant& holder, const Tenant& waiter) const {
  if (holder.phase != Phase::kOpen) return true;
  if (!holder.signs.waiting && !holder.signs.working) return true;
  if (tier(waiter) != tier(holder)) return tier(waiter) > tier(holder);
  const Seconds turn = now_ - holder.phase_began;
  if (holder.seat.serve) return turn >= kServeTurn * settings_.slice;
  return turn >= kShortestTurn * settings_.slice && waiter.credit - holder.credit >= kLead * settings_.slice;
}

void Turns::serve_waiters(bool may_open) {
  std::vector<Tenant*> waiters;
  for (auto& [job, tenant] : tenants_) {
    if (tenant.waits()) waiters.push_back(&tenant);
  }
  std::sort(waiters.begin(), waiters.end(), goes_before);
  // A waiter that has been chosen keeps all of its GPUs from later ones while the last of them drains.
  std::set<uint64_t> chosen;
  for (Tenant* waiter : waiters) {
    const auto prevents = [&](const Tenant& rival) {
      return chosen.contains(rival.seat.job) || (rival.holds() && !gives_way(rival, *waiter));
    };
    if (any_rival(*waiter, prevents)) continue;
    chosen.insert(waiter->seat.job);
    for (const uint64_t job : waiter->rivals) {
      if (Tenant& rival = tenants_.at(job); rival.phase == Phase::kOpen) end_turn(rival);
    }
    if (may_open && !any_rival(*waiter, std::mem_fn(&Tenant::holds))) enter(*waiter, Phase::kOpen);
  }
}

std::optional<Seconds> Turns::decide(Seconds now, bool may_open) {
  advance(now);
  for (auto& [job, tenant] : tenants_) {
    if (tenant.holds() && tenant.phase != Phase::kOpen) follow_drain(tenant, may_open);
  }
  if (std::erase_if(tenants_,
                    [](const auto& entry) { return entry.second.leaving && !entry.second.holds(); }) > 0)
    find_rivals();
  serve_waiters(may_open);

  Seconds again = Seconds::max();
  for (auto& [job, tenant] : tenants_) {
    const bool alone = tenant.rivals.empty() && !tenant.leaving;
    if (alone && may_open && tenant.phase != Phase::kOpen) enter(tenant, Phase::kOpen);
    if (alone) continue;
    const bool in_doubt = tenant.waits() || (tenant.holds() && tenant.phase != Phase::kOpen);
    again = std::min(
        again, in_doubt ? std::clamp(kTick * settings_.slice, kShortestTick, kLongestTick) : kQuietTick);
  }
  return again != Seconds::max() ? std::optional(now + again) : std::nullopt;
}

}  // namespace gpurota::agent
