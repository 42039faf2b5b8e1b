// What the policy is told about hosts and jobs, and what it decides.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/units.h"

namespace gpurota::policy {

/// A moment, in the caller's Unix seconds (grants and deadlines are compared with it).
using Time = Seconds;
inline constexpr Time kNever{std::numeric_limits<double>::infinity()};

inline constexpr Seconds kLongestWindow{8 * 3600};

/// Chosen by the caller. Among jobs that are otherwise equal, the lower id goes first.
using JobId = uint64_t;

struct GpuSpec {
  /// As the driver names it. Jobs and charge rates match it by `is_gpu_type`.
  std::string type;
  /// An unavailable GPU is given to nobody and is no part of any entitlement. A job on it runs on.
  bool available = true;
  /// Matters only to jobs that ask for GPU memory.
  Bytes memory;
  /// For each of the host's GPUs in turn, how well this one is connected to it: higher is better. May be
  /// empty.
  std::vector<uint32_t> nearness;

  bool operator==(const GpuSpec&) const = default;
};

/// The label that names a host's NVLink domain.
inline constexpr const char* kDomain = "domain";

struct HostSpec {
  std::string name;
  /// A GPU is known by its position here. At most `kMaxHostGpus` are used.
  std::vector<GpuSpec> gpus;
  double cpus = 0;
  Bytes memory;
  /// A closed host (cordoned, draining, unreachable) starts and resumes nothing. Its jobs run on.
  bool open = true;
  /// By name. No value is empty.
  std::map<std::string, std::string> labels;
  /// It is about to be drained, so jobs go elsewhere if that preempts nobody.
  bool closes_soon = false;

  bool operator==(const HostSpec&) const = default;
};
inline constexpr int kMaxHostGpus = 64;

/// How many hosts each domain holds back from protected work. Hosts with no domain count as one, named "".
struct SpareCounts {
  int each = 0;
  /// In place of `each`.
  std::map<std::string, int> by_domain;

  [[nodiscard]] bool any() const { return each > 0 || !by_domain.empty(); }
  [[nodiscard]] int of(const std::string& domain) const {
    const auto found = by_domain.find(domain);
    return found != by_domain.end() ? found->second : each;
  }
  bool operator==(const SpareCounts&) const = default;
};

/// The GPUs that a job has on one host, in rising order.
struct HostGpus {
  std::string host;
  std::vector<int> gpus;

  bool operator==(const HostGpus&) const = default;
};
/// One entry a host, rank 0's first.
using Placement = std::vector<HostGpus>;

enum class JobClass {
  kBatch,
  /// May displace any unprotected job, until it has had one window. One a user runs at a time.
  kDebug,
  /// Ranked as debug when it is submitted and each time that a hold on it ends, with no limit a user.
  kInteractive,
};

/// The weight of a job that has its GPUs to itself.
inline constexpr int kWholeGpu = 100;

struct JobSpec {
  JobId id = 0;
  /// A job whose account is not a leaf of the budgets runs unallocated.
  std::string account;
  std::string user;
  JobClass job_class = JobClass::kBatch;
  Time submitted{};

  /// The job's total, at least 1.
  int gpus = 1;
  /// Empty for any type.
  std::string gpu_type;
  /// The percent of each GPU that it takes and pays for. With less than the whole it is a tenant: it stays on
  /// one host, and sits beside other tenants as far as their weights and GPU memory fit together.
  int weight = kWholeGpu;
  /// On each of its GPUs.
  Bytes gpu_memory;
  /// The job's totals. 0 asks for each host's own, in proportion to the GPUs taken there and the weight.
  double cpus = 0;
  Bytes memory;
  /// Empty for any host.
  std::string required_host;
  /// Whether a job that is larger than any host may take several, as few as its size allows.
  bool may_span_hosts = false;
  /// Whether it can go on from another host once preempted, so that moving it may put a host back together.
  bool may_move = false;
  /// Unless empty, a label that all of its hosts must have, with one value: `same_value`, unless that is
  /// empty.
  std::string same;
  std::string same_value;
  /// It lost a host or a GPU. Until it next starts it goes ahead of the queue and of reservations, may take
  /// spares, and has the unallocated jobs there give way at once.
  bool replaces = false;
  /// Unless empty, this job only stands in line for these, which must be held, and whose GPUs add up to its
  /// own. They all get a `kStart` in one plan and go on as jobs of their own; this one is then held for good.
  /// Remove it before any of them.
  std::vector<JobId> parts;
  /// The job that it is or was a part of, or 0. Parts of one job never displace each other.
  JobId whole = 0;

  /// The minimum runtime. 0 is unallocated.
  Seconds window{};
  /// Running time over all stints. The policy plans with it; the caller enforces it.
  std::optional<Seconds> time_limit;
  /// Higher goes first, among one user's jobs in one account.
  int priority = 0;
  /// When the job should have finished. Orders one user's jobs of equal priority.
  std::optional<Time> deadline;

  /// From the decision to preempt until the GPUs are free, as last measured. 0 while unknown.
  Seconds suspend_cost{};
  /// From the decision to resume until the job runs, as last measured. 0 while unknown.
  Seconds resume_cost{};

  [[nodiscard]] bool is_tenant() const { return weight < kWholeGpu; }
  /// How much of each of its GPUs it counts as, and how many GPUs that makes.
  [[nodiscard]] double fraction() const { return static_cast<double>(weight) / kWholeGpu; }
  [[nodiscard]] double size() const { return static_cast<double>(gpus) * weight / kWholeGpu; }
};

/// Some hosts, by name. Sets with the same id, which is above 0, must be equal.
struct HostSet {
  uint64_t id = 0;
  std::set<std::string> names;
};

/// What ties a waiting job down. A job that restarts from nothing, or can be restored anywhere, has none.
struct Suspension {
  /// The job resumes on this host, on GPUs of the same type, and on these very GPUs if they are to be had.
  HostGpus former;
  /// The job cannot move to other GPUs.
  bool same_gpus = false;
  /// Host memory that the job keeps meanwhile: none once it is stored. It stands in the way only of jobs
  /// that ask for memory by size.
  Bytes kept_memory;
  /// Unless null, the job resumes on any of these hosts and no other. `former`, which may be empty, then only
  /// says where it would rather, and it keeps no memory.
  std::shared_ptr<const HostSet> hosts;
  /// Unless empty, the type that it needs, in place of that of the GPUs in `former`.
  std::string gpu_type;
};

/// A job's past, when the policy is rebuilt.
struct JobPast {
  /// Running time in the stints that have ended.
  Seconds ran{};
  /// When the last of them ended.
  std::optional<Time> last_released;
};

/// A stint that is under way, when the policy is rebuilt.
struct Stint {
  Placement placement;
  bool allocated = false;
  /// When the start was decided. An allocated stint is charged from here.
  Time acquired{};
  /// Empty while the job is still starting.
  std::optional<Time> began;
  /// A preemption is under way.
  bool stopping = false;
};

struct Decision {
  enum class Kind {
    /// Start or resume the job on `placement`, which is free now and is the job's from now on.
    /// Answer with `began`, or with `released` if the start fails.
    kStart,
    /// Take the job's GPUs back for `for_job`. Answer with `released` or `refused`.
    kPreempt,
    /// Store this parked job, since `for_job` needs its host memory. Answer with `set_suspension` or
    /// `refused`.
    kStore,
    /// From now on the running job is charged, or is not, as `allocated` says: its account crossed a cap or
    /// its budget changed. It gains no new window and loses none. Needs no answer.
    kReclassify,
  };

  Kind kind = Kind::kStart;
  JobId job = 0;
  Placement placement;
  /// Whether the stint is charged.
  bool allocated = false;
  /// How long the stint is protected once it has begun: 0 unless it is allocated.
  Seconds window{};
  JobId for_job = 0;
  /// The preempted job is meant to go on at once on other hosts, where there is room for it.
  bool move = false;
  /// The preempted job is unallocated and in the way of a replacement: it gets no grace period.
  bool at_once = false;
  /// For people, such as `job 7 of vision has the better claim: ...`.
  std::string reason;
};

/// A host has become a spare, or is one no longer. Needs no answer.
struct SpareChange {
  std::string host;
  bool spare = false;
};

struct Plan {
  /// In the order in which to carry them out.
  std::vector<Decision> decisions;
  std::vector<SpareChange> spares;
  /// When to call `decide` again if nothing happens before. Later than `now`, and maybe `kNever`.
  Time next = kNever;
};

}  // namespace gpurota::policy
