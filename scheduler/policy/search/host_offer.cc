#include "scheduler/policy/search/host_offer.h"

#include <algorithm>
#include <array>
#include <span>
#include <tuple>

#include "scheduler/policy/state/nearness.h"

namespace gpurota::policy {
namespace {

/// Restoring from the host's own disk counts for more than the tightest fit, and less than any preemption.
constexpr double kPullOfHome = 0.75;
/// So do leaving a spare for the next fault, and GPUs that are well connected.
constexpr double kCostOfSpare = 0.7;
constexpr double kCostOfRemoteness = 0.4;
/// Being moved again costs more than a restore from the shared tier.
constexpr double kCostOfClosingSoon = 0.9;

/// A holder that would give way.
struct Yielder {
  int position;
  GpuMask gpus;
  Time at;
  double cost;
};

GpuMask suitable_gpus(const Claim& claim, const Host& host) {
  if (host.spare && !claim.may_use_spares()) [[unlikely]]
    return 0;
  const Job& job = *claim.job;
  const GpuMask gpus = host.usable & host.suiting(job);
  return job.suspension && job.suspension->same_gpus ? gpus & job.former_gpus : gpus;
}

/// When a job that takes GPUs now could have given them back.
Time gone_by(const Cluster& cluster, const Claim& claim) {
  const Job& job = *claim.job;
  const Seconds protection = claim.allocated() ? job.window_ahead() : Seconds(0);
  return cluster.now + protection + (job.fresh ? Seconds(0) : job.spec.resume_cost);
}

double kept_memory(const Job& job) { return static_cast<double>(job.suspension->kept_memory.count); }

class HostSearch {
 public:
  explicit HostSearch(Search& search) : search_(search), job_(*search.claim.job) {}

  std::optional<HostOffer> run(Host& host, int gpus) {
    const GpuMask taken = search_.part != nullptr ? search_.taken[host.index].gpus : 0;
    const GpuMask allowed =
        allowed_gpus(host) & (search_.part != nullptr ? host.suiting(*search_.fitted) & ~taken : ~GpuMask{0});
    const GpuMask free = allowed & ~host.held.gpus;
    if (count(search_.reach == Reach::kFree && !job_.spec.is_tenant() ? free : allowed) < gpus)
      return std::nullopt;
    HostOffer offer{.host = &host, .gpus = free, .ready = search_.cluster.now};
    const bool by_size =
        job_.asks_by_size() || host.held.by_size + host.promised.by_size + host.reserved.by_size > 0;
    if (job_.spec.is_tenant() || host.held.tenants > 0) {
      if (!seat_among_tenants(offer, allowed, gpus, by_size)) return std::nullopt;
    } else if (search_.reach == Reach::kFree) {
      if (by_size && !has_resources({&job_, &host, free, host.needs_of(search_.fitted->spec, gpus)}))
        return std::nullopt;
      if (by_size && !will_have_resources(offer, gpus)) return std::nullopt;
    } else if (count(free) < gpus || by_size) {
      list_yielders(offer, allowed);
      if (!pick_for_gpus(offer, gpus) || (by_size && !pick_for_resources(offer, gpus))) return std::nullopt;
    }
    // The tightest fit keeps whole hosts whole, and GPUs under a reservation are of least use to others.
    offer.cost += 0.01 * count(host.free() & ~host.reserved.gpus & ~taken) +
                  ((free & host.reserved.gpus) != 0 ? -0.1 : 0);
    if (&host == job_.home) offer.cost -= kPullOfHome;
    if (host.spec.closes_soon) offer.cost += kCostOfClosingSoon;
    if (offer.many_victims == nullptr) offer.gpus = choose_gpus(offer, free, gpus);
    if (host.spare && job_.spec.replaces) offer.cost += kCostOfSpare;
    if (host.best_nearness != 0 && gpus < count(host.of_type[0]))
      offer.cost += kCostOfRemoteness * remoteness(host, offer.gpus);
    return offer;
  }

 private:
  [[nodiscard]] GpuMask own_reservation(const Host& host) const {
    if (!job_.has_reservation()) return 0;
    GpuMask gpus = 0;
    for (const Seat& seat : host.reserved.seats) gpus |= seat.job == &job_ ? seat.gpus : 0;
    return gpus;
  }

  [[nodiscard]] GpuMask allowed_gpus(const Host& host) const {
    if (search_.reach == Reach::kBound) return suitable_gpus(search_.claim, host);
    if (search_.reach != Reach::kLater)
      return open_gpus(search_.cluster, search_.claim, host) &
             (search_.leaves_free ? host.held.gpus : ~GpuMask{0});
    return suitable_gpus(search_.claim, host) & ~host.promised.gpus &
           (~host.reserved.gpus | own_reservation(host));
  }

  /// A reservation is a right: whoever is on its GPUs goes at its time, or sooner if it only filled in.
  [[nodiscard]] Time yield_time(const Seat& seat, GpuMask reserved) const {
    const Job& holder = *seat.job;
    if (holder.picked_in == search_.id) return search_.offer.ready;
    const Time unprotected = unprotected_at(search_.cluster, holder);
    if (search_.reach == Reach::kBound) return unprotected;
    const Time at = yields_at(search_.cluster, search_.claim, holder);
    if ((seat.gpus & reserved) == 0) return at;
    return std::max(unprotected,
                    holder.acquired >= job_.reserved_at ? kLongAgo : std::min(at, job_.reserved_for));
  }

  /// A victim that spans hosts frees GPUs on the others too, as far as this job can use them.
  [[nodiscard]] double cost_of(const Seat& seat) const {
    const Job& holder = *seat.job;
    if (holder.picked_in == search_.id) return 0;
    const int here = count(seat.gpus);
    return harm_of(search_.cluster, holder) * here / std::clamp(job_.spec.gpus, here, holder.spec.gpus);
  }

  bool seat_among_tenants(HostOffer& offer, GpuMask allowed, int gpus, bool by_size) {
    Host& host = *offer.host;
    SeatRequest request{.job = *search_.fitted,
                        .host = host,
                        .allowed = allowed,
                        .gpus = gpus,
                        .minds_promises = search_.reach != Reach::kBound};
    if (search_.reach == Reach::kFree) {
      request.allowed &= room_now(job_, host);
      if (count(request.allowed) < gpus) return false;
      if (by_size && !has_resources({&job_, &host, 0, host.needs_of(search_.fitted->spec, gpus)}))
        return false;
    } else {
      request.departures = departures_on(host, allowed);
    }
    if (by_size) {
      request.has_resources = [&](const Positions& victims) {
        return will_have_resources({.host = &host, .many_victims = &victims}, gpus);
      };
    }
    std::optional<Seating> seating = find_seating(request);
    if (!seating) return false;
    offer.gpus = seating->gpus | (search_.reach == Reach::kLater ? seating->also_cleared : 0);
    offer.ready = std::max(offer.ready, seating->ready);
    offer.cost = seating->cost;
    offer.many_victims = &search_.victim_lists.emplace_front(std::move(seating->victims));
    return true;
  }

  std::vector<Departure> departures_on(const Host& host, GpuMask allowed) {
    const GpuMask reserved = own_reservation(host);
    std::vector<Departure> departures;
    for (size_t position = 0; position < host.held.seats.size(); ++position) {
      const Seat& seat = host.held.seats[position];
      if (seat.job->phase == Phase::kStopping) continue;
      if (search_.reach == Reach::kNow && seat.job->protected_until >= search_.next_yield) continue;
      const Time at = yield_time(seat, reserved);
      if (at > search_.cluster.now && (seat.gpus & allowed) != 0)
        search_.next_yield = std::min(search_.next_yield, at);
      if (at == kNever || (search_.reach == Reach::kNow && at > search_.cluster.now)) continue;
      departures.push_back({position, std::max(at, search_.cluster.now), cost_of(seat)});
    }
    return departures;
  }

  /// Fills `yielders_`, and adds to the offer the GPUs that are being given back anyway.
  void list_yielders(HostOffer& offer, GpuMask allowed) {
    const GpuMask reserved = own_reservation(*offer.host);
    const Seats& seats = offer.host->held.seats;
    yielders_ = {storage_.data(), 0};
    for (size_t position = 0; position < seats.size(); ++position) {
      const Seat& seat = seats[position];
      if (seat.job->phase == Phase::kStopping) {
        offer.gpus |= seat.gpus & allowed;
        offer.cost = 0.5;
        continue;
      }
      if (search_.reach == Reach::kNow && seat.job->protected_until >= search_.next_yield) continue;
      const Time at = yield_time(seat, reserved);
      if (at > search_.cluster.now && (seat.gpus & allowed) != 0)
        search_.next_yield = std::min(search_.next_yield, at);
      if (at == kNever || (search_.reach == Reach::kNow && at > search_.cluster.now)) continue;
      storage_[yielders_.size()] = {static_cast<int>(position), seat.gpus & allowed,
                                    std::max(at, search_.cluster.now), 0};
      yielders_ = {storage_.data(), yielders_.size() + 1};
    }
  }

  static void pick(HostOffer& offer, const Yielder& yielder) {
    offer.gpus |= yielder.gpus;
    offer.victims |= uint64_t{1} << yielder.position;
    offer.ready = std::max(offer.ready, yielder.at);
    offer.cost += yielder.cost;
  }

  bool pick_for_gpus(HostOffer& offer, int gpus) {
    GpuMask in_reach = offer.gpus;
    for (const Yielder& yielder : yielders_) in_reach |= yielder.gpus;
    if (count(in_reach) < gpus) return false;
    for (Yielder& yielder : yielders_) yielder.cost = cost_of(offer.host->held.seats[yielder.position]);
    std::sort(yielders_.begin(), yielders_.end(), [](const Yielder& a, const Yielder& b) {
      return std::tuple(a.at, a.cost, a.position) < std::tuple(b.at, b.cost, b.position);
    });
    Time ready = search_.cluster.now;
    in_reach = offer.gpus;
    for (auto yielder = yielders_.begin(); count(in_reach) < gpus; ++yielder) {
      in_reach |= yielder->gpus;
      ready = yielder->at;
    }
    for (int missing = gpus - count(offer.gpus); missing > 0; missing = gpus - count(offer.gpus)) {
      const auto price = [&](const Yielder& yielder) {
        const int gain = std::min(count(yielder.gpus & ~offer.gpus), missing);
        return gain == 0 || yielder.at > ready ? kNever.count() : yielder.cost / gain;
      };
      pick(offer, *std::min_element(yielders_.begin(), yielders_.end(),
                                    [&](const Yielder& a, const Yielder& b) { return price(a) < price(b); }));
    }
    // A large victim picked last may have made an earlier one needless.
    for (const Yielder& yielder : yielders_) {
      const uint64_t bit = uint64_t{1} << yielder.position;
      if ((offer.victims & bit) == 0 || count(offer.gpus & ~yielder.gpus) < gpus) continue;
      offer.victims &= ~bit;
      offer.gpus &= ~yielder.gpus;
      offer.cost -= yielder.cost;
    }
    return true;
  }

  bool pick_for_resources(HostOffer& offer, int gpus) const {
    for (const Yielder& yielder : yielders_) {
      if (will_have_resources(offer, gpus)) return true;
      if ((offer.victims >> yielder.position & 1) == 0) pick(offer, yielder);
    }
    return will_have_resources(offer, gpus);
  }

  /// Whether the CPUs and memory suffice once the victims have left and whatever can be stored is stored,
  /// both then and when the reservations that this job would outlast come due.
  [[nodiscard]] bool will_have_resources(const HostOffer& offer, int gpus) const {
    const Host& host = *offer.host;
    const bool minds_parked = job_.spec.memory.count > 0;
    Resources soon = host.needs_of(search_.fitted->spec, gpus);
    if (search_.part != nullptr) soon = soon + search_.taken[host.index].resources;
    Resources later;
    GpuMask cleared_later = 0;
    if (search_.reach != Reach::kBound) {
      for (const Seat& seat : host.promised.seats) soon = soon + seat.resources;
      for (const Seat& seat : host.reserved.seats) {
        if (seat.job == &job_ || !search_.claim.allocated() || job_.spec.replaces) continue;
        if (search_.reach != Reach::kLater &&
            gone_by(search_.cluster, search_.claim) <= seat.job->reserved_for)
          continue;
        later = later + seat.resources;
        if (!seat.job->spec.is_tenant()) cleared_later |= seat.gpus;
      }
    }
    for (const Job* parked : host.parked) {
      if (minds_parked && parked != &job_ && parked->store_refused_until > search_.cluster.now) {
        soon.memory += kept_memory(*parked);
      }
    }
    for (size_t position = 0; position < host.held.seats.size(); ++position) {
      const Seat& seat = host.held.seats[position];
      const bool makes_way_for_a_part = search_.part != nullptr && seat.job->picked_in == search_.id;
      if (seat.job->phase != Phase::kStopping && !offer.has_victim(position) && !makes_way_for_a_part) {
        soon = soon + seat.resources;
        if ((seat.gpus & cleared_later) != 0) later = later - seat.resources;
      } else if (minds_parked && seat.job->store_refused_until > search_.cluster.now) {
        soon.memory += static_cast<double>(seat.job->spec.memory.count);
      }
    }
    return soon.fit_in(host.resources()) && (soon + later).fit_in(host.resources());
  }

  [[nodiscard]] GpuMask choose_gpus(const HostOffer& offer, GpuMask free, int gpus) const {
    const GpuMask reserved = offer.host->reserved.gpus;
    GpuMask chosen = 0;
    for (const GpuMask liked : {job_.former_gpus, free & reserved, free, ~GpuMask{0}}) {
      const GpuMask among = offer.gpus & liked & ~chosen;
      const int missing = gpus - count(chosen);
      chosen |= offer.host->best_nearness != 0 ? nearest(*offer.host, chosen, among, missing)
                                               : lowest(among, missing);
    }
    // A reservation also covers the GPUs of victims that only have CPUs or memory to give.
    if (search_.reach == Reach::kLater) {
      for (const Yielder& yielder : yielders_) {
        if ((offer.victims >> yielder.position & 1) != 0 && (yielder.gpus & chosen) == 0)
          chosen |= yielder.gpus;
      }
    }
    return chosen;
  }

  Search& search_;
  Job& job_;
  /// Left unset, since one of these is made for each host.
  std::array<Yielder, kMaxHostGpus> storage_;
  std::span<Yielder> yielders_;
};

}  // namespace

std::optional<HostOffer> offer_on(Search& search, Host& host, int gpus) {
  return HostSearch(search).run(host, gpus);
}

bool has_resources(const Seat& seat) {
  Resources taken = seat.resources;
  for (const Seat& held : seat.host->held.seats) taken = taken + held.resources;
  for (const Job* parked : seat.host->parked) {
    if (seat.job->spec.memory.count > 0 && parked != seat.job) taken.memory += kept_memory(*parked);
  }
  return taken.fit_in(seat.host->resources());
}

GpuMask open_gpus(const Cluster& cluster, const Claim& claim, const Host& host) {
  const GpuMask promised = claim.job->spec.is_tenant() ? host.promised.full : host.promised.gpus;
  GpuMask gpus = suitable_gpus(claim, host) & ~promised;
  if (claim.job->spec.replaces) return gpus;
  for (const Seat& seat : host.reserved.seats) {
    if (seat.job != claim.job && gone_by(cluster, claim) >= seat.job->reserved_for) gpus &= ~seat.gpus;
  }
  return gpus;
}

}  // namespace gpurota::policy
