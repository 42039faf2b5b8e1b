// The part of `Cluster` for jobs that wait: their lanes, holds and reservations, and when they are worth a
// look.
#include <algorithm>
#include <bit>

#include "scheduler/policy/state/cluster.h"

namespace gpurota::policy {
namespace {

constexpr double kCheapHostSearches = 2e5;

Shape shape_of(const Job& job) {
  const bool same_gpus = job.suspension && job.suspension->same_gpus;
  return {.user = job.user->index,
          .gpus = job.spec.gpus,
          .gpu_type = job.gpu_type,
          .host = job.bound_to != nullptr ? job.bound_to->index : -1,
          .only_gpus = same_gpus ? job.former_gpus : 0,
          .cpus = job.spec.cpus,
          .memory = job.spec.memory.count,
          .window = job.window_ahead().count(),
          .job_class = job.spec.job_class,
          .fresh = job.fresh,
          .may_span_hosts = job.spec.may_span_hosts,
          .weight = job.spec.weight,
          .gpu_memory = job.spec.gpu_memory.count,
          .hosts = job.hosts != nullptr ? job.hosts->id : 0,
          .same = job.same,
          .replaces = job.spec.replaces,
          .whole = job.spec.parts.empty() ? job.spec.whole : job.spec.id,
          .reserved = job.has_reservation() ? std::optional(job.spec.id) : std::nullopt};
}

bool is_filler(const Shape& shape) {
  return shape ==
         Shape{.user = shape.user, .gpus = 1, .fresh = shape.fresh, .may_span_hosts = shape.may_span_hosts};
}

void wake_lane(Job& job) {
  job.account->standing.reset();
  job.lane->next_look = kLongAgo;
  job.account->next_look = kLongAgo;
}

void note_first(Lane& lane) {
  lane.first_place = lane.first().place;
  Account& account = *lane.first().account;
  account.earliest_place = std::min(account.earliest_place, lane.first_place);
}

}  // namespace

void Cluster::wake(Account& account) {
  account.standing.reset();
  for (Lane* lane : account.lanes) lane->next_look = kLongAgo;
  if (!account.lanes.empty()) account.next_look = kLongAgo;
}

/// With a long queue in a large cluster, looking at every lane takes seconds. The regular looks must do then.
void Cluster::wake_all_if_cheap() {
  if (lanes * static_cast<double>(hosts.all().size()) <= kCheapHostSearches) wake_all();
}

void Cluster::note_freed(Host& host) {
  if (freed.empty() || freed.back() != &host) freed.push_back(&host);
  for (const Seat& seat : host.reserved.seats) wake_lane(*seat.job);
}

void Cluster::count_demand(const Job& job, int sign) {
  if (job.spec.window > Seconds(0)) job.account->demand.add(job, sign);
}

void Cluster::count_waiting(const Job& job, int sign) {
  add_gpus(job.account->waiting_gpus, sign * job.spec.size());
  count_demand(job, sign);
}

void Cluster::count_debug(const Job& job, int sign) {
  if (job.spec.job_class != JobClass::kDebug) return;
  Person& person = *job.user->person;
  person.debug_jobs += sign;
  if (person.debug_jobs > 0) return;
  for (const User* user : person.users) {
    for (const Lane* lane : user->lanes) {
      if (lane->shape.job_class == JobClass::kDebug) wake_lane(lane->first());
    }
  }
}

void Cluster::join_lane(Job& job) {
  const Shape shape = shape_of(job);
  const auto [entry, added] = job.account->lanes_by_shape.try_emplace(shape);
  job.lane = &entry->second;
  job.lane->shape = shape;
  job.lane->jobs.insert(&job);
  if (added) {
    ++lanes;
    if (job.user->lanes.empty()) ++job.account->waiting_users;
    job.user->lanes.push_back(job.lane);
    job.account->lanes.push_back(job.lane);
  }
  note_first(*job.lane);
  fillers += is_filler(shape) ? 1 : 0;
  job.account->waiting_debug_jobs += job.ranks_as_debug() ? 1 : 0;
  if (&job.lane->first() == &job) wake_lane(job);
}

void Cluster::leave_lane(Job& job) {
  job.account->waiting_debug_jobs -= job.ranks_as_debug() ? 1 : 0;
  if (&job.lane->first() == &job) wake_lane(job);
  fillers -= is_filler(job.lane->shape) ? 1 : 0;
  job.lane->jobs.erase(&job);
  if (job.lane->jobs.empty()) {
    std::erase(job.user->lanes, job.lane);
    std::erase(job.account->lanes, job.lane);
    job.account->lanes_by_shape.erase(Shape(job.lane->shape));
    --lanes;
    if (job.user->lanes.empty()) --job.account->waiting_users;
  } else {
    note_first(*job.lane);
  }
  job.lane = nullptr;
}

void Cluster::enqueue(Job& job) {
  if (job.held_until > now) {
    holds_.emplace(job.held_until, job.spec.id);
    return;
  }
  job.phase = Phase::kWaiting;
  job.worth = expected_worth(job.spec);
  count_waiting(job, 1);
  join_lane(job);
}

void Cluster::withdraw(Job& job) {
  if (job.phase == Phase::kHeld) {
    holds_.erase({job.held_until, job.spec.id});
    return;
  }
  const bool promised = job.phase == Phase::kHandover;
  count_waiting(job, -1);
  for (const Seat& seat : job.seats) {
    (promised ? seat.host->promised : seat.host->reserved).remove(job);
    if (seat.host->room() != 0) note_freed(*seat.host);
  }
  job.seats.clear();
  if (promised) {
    handovers.erase(job.spec.id);
    count_granted(job, -1);
    count_debug(job, -1);
    set_protection(job, kLongAgo);
  } else {
    leave_lane(job);
  }
  if (job.has_reservation()) {
    reserved_gpus -= job.spec.gpus;
    --job.user->reservations;
    reservations.erase(job.spec.id);
    job.reserved_for = kNever;
  }
  job.phase = Phase::kHeld;
}

void Cluster::drop_seats(Job& job) {
  withdraw(job);
  enqueue(job);
}

void Cluster::set_suspension(Job& job, const std::optional<Suspension>& suspension) {
  if (job.suspension && job.suspension->kept_memory.count > 0) {
    std::erase(job.bound_to->parked, &job);
    note_freed(*job.bound_to);
  }
  job.suspension = suspension;
  job.being_stored = false;
  job.former_gpus = suspension ? mask_of(suspension->former.gpus) : 0;
  job.hosts = suspension ? suspension->hosts.get() : nullptr;
  job.home = job.hosts != nullptr ? hosts.find(suspension->former.host) : nullptr;
  const bool tied = suspension && job.hosts == nullptr;
  const std::string& host = tied ? suspension->former.host : job.spec.required_host;
  job.bound_to = tied || !host.empty() ? &hosts.named(host) : nullptr;
  const auto first_gpu = static_cast<size_t>(std::countr_zero(job.former_gpus));
  const bool type_known = tied && first_gpu < job.bound_to->spec.gpus.size();
  job.gpu_type = hosts.type_id(type_known ? job.bound_to->spec.gpus[first_gpu].type : job.spec.gpu_type);
  if (suspension && !suspension->gpu_type.empty()) job.gpu_type = hosts.type_id(suspension->gpu_type);
  if (suspension && suspension->kept_memory.count > 0) job.bound_to->parked.push_back(&job);
}

void Cluster::reserve(Job& job, const Seats& seats, Time ready) {
  if (!job.has_reservation()) job.reserved_at = now;
  withdraw(job);
  job.reserved_for = ready;
  job.seats = seats;
  reserved_gpus += job.spec.gpus;
  ++job.user->reservations;
  reservations[job.spec.id] = &job;
  enqueue(job);
  for (const Seat& seat : seats) seat.host->reserved.add(seat);
}

}  // namespace gpurota::policy
