// A job as the policy keeps it, and the lanes in which jobs wait.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <compare>
#include <cstdint>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "scheduler/policy/types.h"

namespace gpurota::policy {

struct Account;
struct Host;
struct Job;
struct Lane;
struct User;

/// Before every moment.
inline constexpr Time kLongAgo = -kNever;

/// An allocated stint lasts at least this many switching costs, unless a debug job cuts in.
inline constexpr double kShortStintInCosts = 10;

/// One bit for each GPU of a host.
using GpuMask = uint64_t;
inline int count(GpuMask gpus) { return std::popcount(gpus); }
inline GpuMask only(int gpu) { return GpuMask{1} << gpu; }
/// The lowest `wanted` of `gpus`, or all if they are fewer.
inline GpuMask lowest(GpuMask gpus, int wanted) {
  GpuMask rest = gpus;
  for (; wanted > 0 && rest != 0; --wanted) rest &= rest - 1;
  return gpus & ~rest;
}
template <class Visit>
void for_each_gpu(GpuMask gpus, Visit visit) {
  for (; gpus != 0; gpus &= gpus - 1) visit(std::countr_zero(gpus));
}

/// Adds to a count of GPUs, which stays a whole number of hundredths however many tenants come and go.
inline void add_gpus(double& sum, double gpus) { sum = std::rint((sum + gpus) * kWholeGpu) / kWholeGpu; }

struct Resources {
  double cpus = 0;
  double memory = 0;

  Resources operator+(const Resources& other) const { return {cpus + other.cpus, memory + other.memory}; }
  Resources operator-(const Resources& other) const { return {cpus - other.cpus, memory - other.memory}; }
  /// Parts in proportion must add up to the whole in spite of rounding.
  [[nodiscard]] bool fit_in(const Resources& whole) const {
    return cpus <= whole.cpus + 1e-6 && memory <= whole.memory + 1;
  }
};

/// A job's part of one host: held, promised or reserved.
struct Seat {
  Job* job = nullptr;
  Host* host = nullptr;
  GpuMask gpus = 0;
  Resources resources;
  /// Whom it is for, if `job` has parts. Such a job can have several seats on a host.
  Job* part = nullptr;
};
using Seats = std::vector<Seat>;

/// Best first.
enum class Tier { kDebug, kOwed, kSurplus, kUnallocated };

/// An account's place in line with a job of some tier. The lowest goes first.
using Standing = std::tuple<Tier, double, double>;

enum class Phase : uint8_t {
  kHeld,
  kWaiting,
  /// Its seats are promised to it, and others are leaving them.
  kHandover,
  kStarting,
  kRunning,
  kStopping,
};

struct Job {
  Phase phase = Phase::kHeld;
  bool allocated = false;
  /// It has yet to get the first stint, or the first since a hold, that some rules favour.
  bool fresh = true;
  bool moving = false;
  /// It holds one whole GPU and is not protected, so that a debug job could have that GPU with the least
  /// delay.
  bool quick = false;
  Account* account = nullptr;
  User* user = nullptr;
  /// Its GPUs at the charge rate: those of its seats, or those that it can expect while it has none.
  double worth = 0;
  Time acquired{};
  Time began{};
  /// An estimate until the job has begun.
  Time protected_until{};
  Time preempt_refused_until = kLongAgo;
  /// The search that has picked it as a victim.
  uint64_t picked_in = 0;
  JobSpec spec;

  /// What it holds or is promised, or while it waits what is reserved for it.
  Seats seats;
  Time reserved_at{};
  Time reserved_for = kNever;
  Lane* lane = nullptr;
  /// Its place among its user's jobs of equal priority and deadline: the lowest goes first.
  Time place{};
  Time waiting_since{};
  Time held_until = kLongAgo;
  Time reclassified = kLongAgo;
  Seconds ran{};

  int gpu_type = 0;
  /// Stands for its `same` and `same_value`: 0 if it has none.
  int same = 0;
  /// Unless null, the only hosts that it can run on; and the one of them that it would rather.
  const HostSet* hosts = nullptr;
  const Host* home = nullptr;
  /// The one host that it can run on, if there is only one.
  Host* bound_to = nullptr;
  std::optional<Suspension> suspension;
  GpuMask former_gpus = 0;
  bool being_stored = false;
  Time store_refused_until = kLongAgo;

  [[nodiscard]] bool holds_gpus() const { return phase >= Phase::kStarting; }
  [[nodiscard]] bool has_reservation() const { return reserved_for != kNever; }
  [[nodiscard]] bool asks_by_size() const {
    return spec.cpus > 0 || spec.memory.count > 0 || !spec.parts.empty();
  }
  [[nodiscard]] bool ranks_as_debug() const { return fresh && spec.job_class != JobClass::kBatch; }
  /// Among one user's jobs, the greater never gives way to the lesser.
  [[nodiscard]] std::pair<int, Time> urgency() const {
    return {spec.priority, -spec.deadline.value_or(kNever)};
  }
  [[nodiscard]] Seconds switching_cost() const { return spec.suspend_cost + spec.resume_cost; }
  /// How long it runs before an ordinary claim can displace it.
  [[nodiscard]] Seconds short_stint() const {
    return std::max(spec.window, kShortStintInCosts * switching_cost());
  }
  /// The window, or what is left of the time limit if that is less.
  [[nodiscard]] Seconds window_ahead() const {
    return spec.time_limit ? std::clamp(*spec.time_limit - ran, Seconds(0), spec.window) : spec.window;
  }
};

/// The order of one user's jobs.
struct GoesBefore {
  bool operator()(const Job* a, const Job* b) const {
    if (a->spec.priority != b->spec.priority) return a->spec.priority > b->spec.priority;
    return std::tuple(a->spec.deadline.value_or(kNever), a->place, a->spec.id) <
           std::tuple(b->spec.deadline.value_or(kNever), b->place, b->spec.id);
  }
};

/// All that decides where a job fits.
struct Shape {
  int user = 0;
  int gpus = 0;
  int gpu_type = 0;
  int host = -1;
  GpuMask only_gpus = 0;
  double cpus = 0;
  uint64_t memory = 0;
  double window = 0;
  JobClass job_class = JobClass::kBatch;
  bool fresh = false;
  bool may_span_hosts = false;
  int weight = kWholeGpu;
  uint64_t gpu_memory = 0;
  uint64_t hosts = 0;
  int same = 0;
  bool replaces = false;
  /// Its own id if it has parts.
  JobId whole = 0;
  /// A job with a reservation has a lane to itself.
  std::optional<JobId> reserved;

  auto operator<=>(const Shape&) const = default;
};

/// One user's waiting jobs of one shape. If the first cannot start then none can, so a decision costs the
/// same however long the lanes are.
struct Lane {
  Shape shape;
  std::set<Job*, GoesBefore> jobs;
  /// Unless GPUs come free, searching for its first job is of no use before this.
  Time next_look = kLongAgo;
  /// The last of `Cluster::offers` that its first job could not use.
  uint64_t declined = 0;
  /// That of its first job.
  Time first_place{};

  [[nodiscard]] Job& first() const { return **jobs.begin(); }
};

}  // namespace gpurota::policy
