#include "scheduler/policy/round/handover.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "scheduler/policy/search/host_offer.h"
#include "scheduler/policy/search/seating.h"

namespace gpurota::policy {
namespace {

enum class Readiness { kReady, kComing, kLost };

/// Asks for the parked job that keeps the most memory to be stored, one at a time.
Readiness store_for(const Cluster& cluster, const Seat& seat, Plan& plan) {
  if (seat.job->spec.memory.count == 0) return Readiness::kLost;
  Job* largest = nullptr;
  for (Job* parked : seat.host->parked) {
    if (parked->being_stored) return Readiness::kComing;
    if (parked == seat.job || parked->store_refused_until > cluster.now) continue;
    if (largest == nullptr || parked->suspension->kept_memory > largest->suspension->kept_memory)
      largest = parked;
  }
  if (largest == nullptr) return Readiness::kLost;
  largest->being_stored = true;
  const JobSpec& spec = seat.job->spec;
  plan.decisions.push_back({.kind = Decision::Kind::kStore,
                            .job = largest->spec.id,
                            .for_job = spec.id,
                            .reason = fmt::format("job {} needs {} of memory on {}", spec.id,
                                                  format_size(spec.memory), seat.host->spec.name)});
  return Readiness::kComing;
}

Readiness readiness_of(const Cluster& cluster, const Seat& seat, Plan& plan) {
  const Host& host = *seat.host;
  const bool has_room = (seat.gpus & ~room_now(*seat.job, host)) == 0;
  Seat with_parts = seat;
  for (const Seat& other : host.promised.seats) {
    if (other.job == seat.job && other.part != seat.part)
      with_parts.resources = with_parts.resources + other.resources;
  }
  if (has_room && has_resources(with_parts)) return Readiness::kReady;
  const bool someone_leaves =
      std::any_of(host.held.seats.begin(), host.held.seats.end(),
                  [](const Seat& held) { return held.job->phase == Phase::kStopping; });
  if (someone_leaves) return Readiness::kComing;
  return has_room ? store_for(cluster, seat, plan) : Readiness::kLost;
}

void start_parts(Cluster& cluster, Job& whole, const Seats& seats, bool allocated, const std::string& reason,
                 Plan& plan) {
  std::map<JobId, Seats> by_part;
  for (const Seat& seat : seats)
    by_part[seat.part->spec.id].push_back({seat.part, seat.host, seat.gpus, seat.resources});
  cluster.withdraw(whole);
  whole.held_until = kNever;
  cluster.enqueue(whole);
  for (const auto& [id, own] : by_part) {
    Job& part = *own.front().job;
    start_job(cluster, part, own, allocated, reason, plan);
    part.held_until = kLongAgo;
  }
}

}  // namespace

void start_job(Cluster& cluster, Job& job, const Seats& seats, bool allocated, std::string reason,
               Plan& plan) {
  if (!job.spec.parts.empty()) return start_parts(cluster, job, seats, allocated, reason, plan);
  plan.decisions.push_back({.kind = Decision::Kind::kStart,
                            .job = job.spec.id,
                            .placement = placement_of(seats),
                            .allocated = allocated,
                            .window = allocated ? job.spec.window : Seconds(0),
                            .reason = std::move(reason)});
  cluster.ramp.pass(job.spec.size(), cluster.now);
  cluster.start(job, seats, allocated, cluster.now);
}

void begin_handover(Cluster& cluster, const Claim& claim, const Offer& offer, bool move, Plan& plan) {
  Job& job = *claim.job;
  for (const Job* victim : offer.victims) {
    std::string reason =
        move ? fmt::format("moved so that job {} gets its {} GPUs together", job.spec.id, job.spec.gpus)
             : why_yields(claim, *victim);
    plan.decisions.push_back({.kind = Decision::Kind::kPreempt,
                              .job = victim->spec.id,
                              .for_job = job.spec.id,
                              .move = move,
                              .at_once = job.spec.replaces && !victim->allocated,
                              .reason = std::move(reason)});
  }
  for (Job* victim : offer.victims) cluster.stop(*victim, move);
  cluster.promise(job, offer.seats, claim.allocated());
}

void finish_handovers(Cluster& cluster, Plan& plan) {
  for (auto next = cluster.handovers.begin(); next != cluster.handovers.end();) {
    Job& job = *(next++)->second;
    Readiness readiness = job.being_stored ? Readiness::kComing : Readiness::kReady;
    for (const Seat& seat : job.seats) readiness = std::max(readiness, readiness_of(cluster, seat, plan));
    if (readiness == Readiness::kReady && !cluster.ramp.is_open(cluster.now) && !job.spec.replaces) {
      plan.next = std::min(plan.next, cluster.ramp.opens_at());
    } else if (readiness == Readiness::kReady) {
      const bool allocated = job.allocated && job.account->chargeable;
      start_job(cluster, job, job.seats, allocated, "the GPUs that were freed for it are free", plan);
    } else if (readiness == Readiness::kLost) {
      cluster.drop_seats(job);
    }
  }
}

}  // namespace gpurota::policy
