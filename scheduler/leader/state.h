// What the leader has in memory. All but the connections and waiters can be built again from the ledger.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "proto/ledger.pb.h"
#include "proto/repair.pb.h"
#include "scheduler/leader/hosts/repair_settings.h"
#include "scheduler/leader/ledger/ledger.h"
#include "scheduler/leader/records/goodput_book.h"
#include "scheduler/leader/service.h"
#include "scheduler/policy/policy.h"
#include "scheduler/policy/ramp.h"

namespace gpurota::leader {

class Tally;
class ActivityBook;

using Job = proto::JobEntry;
using Uuids = google::protobuf::RepeatedPtrField<std::string>;

struct Host {
  proto::HostInfo info;
  proto::HostStatus status;
  proto::HostClosures closures;
  proto::HostRepairs repairs;
  /// 0 while it is unreachable.
  ConnectionId connection = 0;
  /// The jobs that it has a record of, or may have.
  std::set<JobId> jobs;
  /// In the policy's order: those of `info`, then any that have gone while a job still names them.
  std::vector<std::string> uuids;
  std::vector<policy::GpuSpec> gpus;
};

/// Where the answer to a request goes.
struct Ticket {
  ConnectionId connection = 0;
  uint64_t number = 0;

  bool operator==(const Ticket&) const = default;
};

/// A request that is answered once its job has got somewhere.
struct Waiter {
  Ticket ticket;
  /// What it asked for; GOAL_UNKNOWN only waits for the end.
  proto::Goal goal = proto::GOAL_UNKNOWN;
  /// For a checkpoint: only one that was assigned after this revision will do.
  uint64_t after_revision = 0;
};

struct Spares {
  policy::SpareCounts counts;
  std::set<std::string> hosts;
  policy::Time awaited_until{};
};

/// The jobs whose stop the ramp limit has put off, in order and as a set.
struct Stops {
  policy::Ramp ramp;
  std::deque<JobId> line;
  std::set<JobId> waiting;
};

struct Arrays;
struct Dependencies;
struct Events;

struct State {
  Ledger ledger;
  /// The time of the event at hand.
  policy::Time now{};
  double wall = 0;

  Budgets budgets;
  uint64_t budgets_revision = 0;
  std::map<std::string, Host, std::less<>> hosts;
  /// Those that have not ended.
  std::map<JobId, Job> jobs;
  JobId last_job_id = 0;
  std::multimap<JobId, Waiter> waiters;

  std::optional<policy::Policy> policy;
  /// Ledger time less wall time, as it was when grants and deadlines were given to the policy.
  Seconds policy_skew{};
  /// The policy has been told something since it last decided.
  bool policy_has_news = true;
  /// News came late, so the policy's accounts differ from the ledger's until it is built again.
  bool policy_is_off = false;
  policy::Time next_rebuild{};
  /// What `funded_accounts` last found, and until when that will do.
  std::set<std::string> funded;
  policy::Time funded_until{};

  Spares spares;
  Stops stops;

  /// For closures and drains.
  uint64_t last_generation = 0;
  policy::Time next_drain_look{};

  /// For repairs: the hosts that have one open, and when to look at what waits for its turn.
  RepairSettings repair_settings;
  std::set<std::string> repairing;
  proto::RollingDrain rolling;
  policy::Time next_repair_turn{};

  /// For moves between hosts: what `destinations_of` has found, the parked jobs that could go elsewhere, and
  /// those that are being stored for that.
  mutable std::map<std::string, std::shared_ptr<const policy::HostSet>> destinations;
  mutable uint64_t last_host_set = 0;
  size_t hosts_with_gpus = 0;
  bool hosts_have_changed = false;
  std::set<JobId> parked;
  std::set<JobId> moving;
  JobId last_looked_at = 0;
  policy::Time next_move_look{};

  GoodputBook goodput;
  /// Counts events for the metrics, and decides nothing. It may be null.
  Tally* tally = nullptr;
  std::shared_ptr<ActivityBook> activity;

  std::shared_ptr<Arrays> arrays;
  std::shared_ptr<Dependencies> dependencies;
  std::shared_ptr<Events> events;

  /// To be written, and then to be sent, at the next flush.
  std::set<JobId> changed;
  Output output;

  [[nodiscard]] double to_wall(policy::Time time) const { return wall + (time - now).count(); }
  /// Null if each host that the job is on can be reached.
  [[nodiscard]] const std::string* unreachable_host(const Job& job) const {
    for (const proto::Member& member : job.members()) {
      if (!member.lost() && hosts.at(member.host()).connection == 0) return &member.host();
    }
    return job.members().empty() && hosts.at(job.host()).connection == 0 ? &job.host() : nullptr;
  }
  [[nodiscard]] bool reachable(const Job& job) const { return unreachable_host(job) == nullptr; }

  void touch(const Job& job) {
    changed.insert(job.id());
    policy_has_news = true;
  }

  proto::LeaderMessage& message_to(ConnectionId connection) {
    return output.messages.emplace_back(connection, proto::LeaderMessage()).second;
  }

  /// The caller fills the answer in at once.
  proto::Response& answer(Ticket ticket) {
    proto::ForwardedResponse& forwarded = *message_to(ticket.connection).mutable_response();
    forwarded.set_ticket(ticket.number);
    return *forwarded.mutable_response();
  }

  void refuse(Ticket ticket, const std::string& why) {
    proto::Failure& failure = *answer(ticket).mutable_failure();
    failure.set_kind(proto::Failure::REFUSED);
    failure.set_message(why);
  }
};

inline bool is_held(const Job& job) { return !job.hold().empty(); }
/// It is kept out of the queue by `--after` or by its array's limit.
inline bool is_deferred(const Job& job) { return job.gated() || !job.awaited().empty(); }
inline bool is_adopted(const Job& job) { return job.spec().has_adoption(); }
inline int weight_of(const Job& job) {
  return job.spec().share_gpu() ? static_cast<int>(job.spec().weight()) : policy::kWholeGpu;
}
/// The GPUs that it pays for.
inline double size_of(const Job& job) {
  return static_cast<double>(job.spec().gpus()) * weight_of(job) / policy::kWholeGpu;
}
inline bool is_charging(const proto::Holding& holding) { return holding.charge_toggles_s_size() % 2 == 1; }
inline bool is_suspended(proto::JobState state) {
  return state == proto::STATE_PARKED || state == proto::STATE_STORED;
}

/// It is suspended and can go on only on the GPUs that it left, or it has images that name its GPUs.
inline bool is_tied_to_gpus(const Job& job) { return job.bound_to_gpus(); }
/// No other GPUs could take its images. The tie of a parked job may be that of its processes alone, which the
/// driver cannot move; only the image says then.
inline bool has_tied_images(const Job& job) {
  const bool image_says = job.state() == proto::STATE_PARKED && !job.images().empty();
  return is_tied_to_gpus(job) && (!image_says || job.images(0).names_gpus());
}

inline Job new_job(const State& state, JobId id) {
  Job job;
  job.set_id(id);
  job.set_state(proto::STATE_PENDING);
  job.set_submitted(state.wall);
  job.set_submitted_at(state.now.count());
  return job;
}

/// Moves the environment to a spec of its own, which the ledger keeps apart and no client sees.
inline proto::JobSpec take_secrets(proto::JobSpec& spec) {
  proto::JobSpec secrets;
  secrets.mutable_environment()->Swap(spec.mutable_environment());
  return secrets;
}

/// Those that have not ended, of the `count` ids that follow `id`.
inline std::vector<Job*> live_jobs_after(State& state, JobId id, size_t count) {
  std::vector<Job*> jobs;
  for (auto next = state.jobs.upper_bound(id); next != state.jobs.end() && next->first - id <= count; ++next)
    jobs.push_back(&next->second);
  return jobs;
}

/// An agent that is not root runs only its own user's jobs.
inline bool runs_jobs_of(const proto::HostInfo& host, uint32_t uid) {
  return host.agent_uid() == 0 || host.agent_uid() == uid;
}
inline bool takes_jobs(const Host& host) { return !host.info.observing() && !host.info.gpus().empty(); }

/// Those that have a record of the job, or may have, by rank.
inline std::vector<std::string> hosts_of(const Job& job) {
  std::vector<std::string> names;
  for (const proto::Member& member : job.members()) names.push_back(member.host());
  if (names.empty() && job.on_host()) names.push_back(job.host());
  return names;
}

/// What the job was last given on one of its hosts.
inline const Uuids& gpus_on(const Job& job, const Host& host) {
  for (const proto::Member& member : job.members()) {
    if (member.host() == host.info.name()) return member.gpus();
  }
  return job.assignment().gpus();
}

/// It has not yet run on the host that it was last sent to. A visit is numbered by its first incarnation.
inline bool is_arriving(const Job& job) {
  return job.last_stint().incarnation() < job.assignment().visit() && !job.holding().has_stint();
}

inline bool is_shared(const proto::ImageInfo& image) {
  return !image.tier().empty() && !image.digest().empty();
}

}  // namespace gpurota::leader
