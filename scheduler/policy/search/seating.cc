#include "scheduler/policy/search/seating.h"

#include <algorithm>
#include <array>

#include "base/ranges.h"

namespace gpurota::policy {
namespace {

/// Each is below the harm of any preemption. Opening a free GPU outweighs all else that tells two hosts
/// apart.
constexpr double kOpeningCost = 0.8;
constexpr double kWaitingCost = 0.5;
constexpr double kCostOfUnusedWeight = 0.001;

using TakenByGpu = std::array<Taken, kMaxHostGpus>;

/// By how much `job` misses fitting on a GPU.
Taken shortfall(const JobSpec& job, Taken taken, const Host& host, int gpu) {
  taken.add(job, 1);
  const uint64_t memory =
      job.is_tenant() ? std::min(taken.memory, host.spec.gpus[gpu].memory.count) : taken.memory;
  return {std::max(taken.weight - kWholeGpu, 0), taken.memory - memory};
}

bool is_nothing(const Taken& taken) { return taken.weight == 0 && taken.memory == 0; }

GpuMask fitting(const JobSpec& job, const TakenByGpu& taken, const Host& host, GpuMask among) {
  GpuMask gpus = 0;
  for_each_gpu(among, [&](int gpu) {
    if (is_nothing(shortfall(job, taken[gpu], host, gpu))) gpus |= only(gpu);
  });
  return gpus;
}

/// How much of what is missing `victim` would give: up to 1 for the weight, and as much for the memory.
double relief(const JobSpec& victim, const Taken& missing) {
  const auto part = [](auto given, auto needed) {
    return needed == 0 ? 0 : static_cast<double>(std::min(given, needed)) / static_cast<double>(needed);
  };
  return part(victim.weight, missing.weight) + part(victim.gpu_memory.count, missing.memory);
}

/// A quick bound on the GPUs that could be given, which rules out most hosts of a busy cluster.
GpuMask within_reach(const SeatRequest& request) {
  const Seats& seats = request.host.held.seats;
  GpuMask staying = 0;
  GpuMask leaving = 0;
  auto departure = request.departures.begin();
  for (size_t position = 0; position < seats.size(); ++position) {
    const bool departs = departure != request.departures.end() && departure->position == position;
    if (departs) ++departure;
    (departs || seats[position].job->phase == Phase::kStopping ? leaving : staying) |= seats[position].gpus;
  }
  return request.allowed &
         (request.job.spec.is_tenant() ? leaving | room_now(request.job, request.host) : ~staying);
}

/// What it takes to make room on one GPU.
struct Clearing {
  int gpu = 0;
  std::vector<const Departure*> victims;
  double harm = 0;
  bool moves_job = false;
  double looseness = 0;

  bool operator<(const Clearing& other) const {
    return std::tie(harm, moves_job, looseness) < std::tie(other.harm, other.moves_job, other.looseness);
  }
};

class SeatingSearch {
 public:
  explicit SeatingSearch(const SeatRequest& request)
      : request_(request), job_(request.job.spec), host_(request.host), departures_(request.departures) {
    seating_.victims.resize(host_.held.seats.size());
    if (request.minds_promises) {
      for (const Seat& seat : host_.promised.seats) count_seat(seat, 1);
    }
    for (const Seat& seat : host_.held.seats) {
      if (seat.job->phase != Phase::kStopping) count_seat(seat, 1);
      if (seat.job->phase == Phase::kStopping) emptying_ |= seat.gpus;
    }
    std::sort(departures_.begin(), departures_.end(), [](const Departure& a, const Departure& b) {
      return std::tie(a.at, a.cost, a.position) < std::tie(b.at, b.cost, b.position);
    });
  }

  std::optional<Seating> run() {
    const std::optional<Time> ready = soonest();
    if (!ready) return std::nullopt;
    while (count(seating_.gpus) < request_.gpus) {
      if (!take_a_gpu(*ready)) return std::nullopt;
    }
    for (auto next = departures_.begin(); !has_resources(); ++next) {
      if (next == departures_.end()) return std::nullopt;
      set_victim(*next, true);
    }
    drop_needless_victims();
    for (const Departure& departure : departures_) {
      if (!seating_.victims[departure.position]) continue;
      const GpuMask gpus = seat_of(departure).gpus;
      if ((gpus & seating_.gpus) == 0) seating_.also_cleared |= gpus & request_.allowed;
      seating_.ready = std::max(seating_.ready, departure.at);
      seating_.cost += departure.cost;
    }
    return std::move(seating_);
  }

 private:
  [[nodiscard]] const Seat& seat_of(const Departure& departure) const {
    return host_.held.seats[departure.position];
  }
  [[nodiscard]] bool has_resources() const {
    return !request_.has_resources || request_.has_resources(seating_.victims);
  }

  void count_seat(const Seat& seat, int sign) {
    for_each_gpu(seat.gpus, [&](int gpu) { taken_[gpu].add(seat.job->spec, sign); });
  }

  void set_victim(const Departure& departure, bool leaves) {
    if (seating_.victims[departure.position] == leaves) return;
    seating_.victims[departure.position] = leaves;
    count_seat(seat_of(departure), leaves ? -1 : 1);
  }

  /// When enough GPUs have room, if everyone who would give way by then does.
  std::optional<Time> soonest() {
    std::optional<Time> ready = kLongAgo;
    for (auto next = departures_.begin();
         count(fitting(job_, taken_, host_, request_.allowed)) < request_.gpus; ++next) {
      if (next == departures_.end()) return std::nullopt;
      set_victim(*next, true);
      ready = next->at;
    }
    for (const Departure& departure : departures_) set_victim(departure, false);
    return ready;
  }

  bool take_a_gpu(Time ready) {
    std::optional<Clearing> best;
    for_each_gpu(request_.allowed & ~seating_.gpus, [&](int gpu) {
      std::optional<Clearing> clearing = clear(gpu, ready);
      if (clearing && (!best || *clearing < *best)) best = std::move(clearing);
    });
    if (!best) return false;
    for (const Departure* victim : best->victims) set_victim(*victim, true);
    seating_.gpus |= only(best->gpu);
    seating_.cost += best->looseness;
    return true;
  }

  [[nodiscard]] std::optional<Clearing> clear(int gpu, Time ready) const {
    Clearing clearing{.gpu = gpu, .moves_job = (request_.job.former_gpus & only(gpu)) == 0};
    Taken taken = taken_[gpu];
    for (Taken missing; !is_nothing(missing = shortfall(job_, taken, host_, gpu));) {
      const Departure* victim = best_victim(clearing, missing, ready);
      if (victim == nullptr) return std::nullopt;
      clearing.victims.push_back(victim);
      clearing.harm += victim->cost;
      taken.add(seat_of(*victim).job->spec, -1);
    }
    if (job_.is_tenant()) {
      clearing.looseness =
          taken.weight == 0 ? kOpeningCost : kCostOfUnusedWeight * (kWholeGpu - taken.weight - job_.weight);
    }
    if ((emptying_ & only(gpu)) != 0) clearing.looseness += kWaitingCost / request_.gpus;
    // A GPU under a reservation is of least use to others.
    if ((host_.reserved.gpus & only(gpu)) != 0) clearing.looseness -= kCostOfUnusedWeight;
    return clearing;
  }

  /// The one that does the least harm for the room that it gives.
  [[nodiscard]] const Departure* best_victim(const Clearing& clearing, const Taken& missing,
                                             Time ready) const {
    const Departure* best = nullptr;
    double best_price = 0;
    for (const Departure& departure : departures_) {
      if (departure.at > ready) break;
      const Seat& seat = seat_of(departure);
      if ((seat.gpus & only(clearing.gpu)) == 0 || seating_.victims[departure.position]) continue;
      const double gain = relief(seat.job->spec, missing);
      if (gain == 0 || (best != nullptr && departure.cost / gain >= best_price)) continue;
      if (contains(clearing.victims, &departure)) continue;
      best = &departure;
      best_price = departure.cost / gain;
    }
    return best;
  }

  /// A large victim picked late may have made earlier ones needless. The dearest get the first chance to
  /// stay.
  void drop_needless_victims() {
    for (auto departure = departures_.rbegin(); departure != departures_.rend(); ++departure) {
      if (!seating_.victims[departure->position]) continue;
      set_victim(*departure, false);
      if (fitting(job_, taken_, host_, seating_.gpus) != seating_.gpus || !has_resources())
        set_victim(*departure, true);
    }
  }

  const SeatRequest& request_;
  const JobSpec& job_;
  const Host& host_;
  /// Soonest first, and then cheapest.
  std::vector<Departure> departures_;
  /// By those who stay, and those who are promised a seat.
  TakenByGpu taken_{};
  /// GPUs that someone is leaving already.
  GpuMask emptying_ = 0;
  Seating seating_;
};

}  // namespace

GpuMask room_now(const Job& job, const Host& host) {
  const GpuMask shared = host.held.gpus & ~host.held.full & host.of_type[0];
  if (!job.spec.is_tenant() || shared == 0) return ~host.held.gpus;
  GpuMask gpus = ~host.held.gpus;
  for_each_gpu(shared, [&](int gpu) {
    if (is_nothing(shortfall(job.spec, host.held.taken(gpu), host, gpu))) gpus |= only(gpu);
  });
  return gpus;
}

GpuMask room_for_weight(int weight, const Host& host) {
  GpuMask gpus = ~host.held.full;
  for_each_gpu(host.held.gpus & ~host.held.full, [&](int gpu) {
    if (host.held.taken(gpu).weight + weight > kWholeGpu) gpus &= ~only(gpu);
  });
  return gpus;
}

std::optional<Seating> find_seating(const SeatRequest& request) {
  if (count(within_reach(request)) < request.gpus) return std::nullopt;
  return SeatingSearch(request).run();
}

}  // namespace gpurota::policy
