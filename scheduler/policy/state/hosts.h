// The hosts, and who holds, is promised or has reserved which of their GPUs.
#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "scheduler/policy/budgets.h"
#include "scheduler/policy/state/job.h"

namespace gpurota::policy {

/// What some jobs take of one GPU. One that has it to itself takes all of the weight, so the same sums decide
/// for it too.
struct Taken {
  int weight = 0;
  uint64_t memory = 0;

  /// `sign` is 1 to add the job and -1 to take it away.
  void add(const JobSpec& job, int sign) {
    weight += sign * job.weight;
    memory = sign > 0 ? memory + job.gpu_memory.count : memory - job.gpu_memory.count;
  }
};

/// The seats of one kind on a host.
struct SeatList {
  GpuMask gpus = 0;
  /// Those of `gpus` on which the weights leave nothing.
  GpuMask full = 0;
  int tenants = 0;
  /// How many of the jobs ask for CPUs or memory by size. While none does, all that fits by GPUs fits.
  int by_size = 0;
  Seats seats;

  void add(const Seat& seat);
  void remove(const Job& job);
  /// Of a GPU that a tenant is on.
  [[nodiscard]] const Taken& taken(int gpu) const { return taken_[gpu]; }

 private:
  void count_shared_gpus();

  std::vector<Taken> taken_;
};

struct Host {
  /// The available GPUs of an open host.
  GpuMask usable = 0;
  /// It takes no protected work, and is no part of any entitlement.
  bool spare = false;
  /// See the function of that name.
  uint32_t best_nearness = 0;
  SeatList held;
  SeatList promised;
  SeatList reserved;
  /// The GPUs that answer to each of `Hosts::type_id`.
  std::vector<GpuMask> of_type;
  /// Suspended jobs that keep memory here.
  std::vector<Job*> parked;
  int index = 0;
  /// False once it is removed, and for a host that only a job has named.
  bool known = false;
  HostSpec spec;
  /// Its available GPUs at the charge rates.
  double worth = 0;
  /// Stands for the value of its domain label: 0 if it has none.
  int domain = 0;
  /// A spare from before a restart stays one until then, even while it is closed.
  Time awaited_until = kLongAgo;

  [[nodiscard]] GpuMask free() const { return usable & ~held.gpus & ~promised.gpus; }
  /// The free GPUs, and the shared ones that may have room for another tenant.
  [[nodiscard]] GpuMask room() const { return usable & ~held.full & ~promised.full; }
  /// The GPUs that have the job's type and GPU memory, if its image can be restored here and it has the
  /// label that the job asks for.
  [[nodiscard]] GpuMask suiting(const Job& job) const {
    if (job.hosts != nullptr && !is_among(*job.hosts)) [[unlikely]]
      return 0;
    if (job.same != 0 && !has_label_for(job.spec)) [[unlikely]]
      return 0;
    return job.spec.gpu_memory.count == 0 ? of_type[job.gpu_type]
                                          : of_type[job.gpu_type] & with_memory(job.spec.gpu_memory);
  }
  [[nodiscard]] bool is_among(const HostSet& hosts) const;
  /// Empty if it has none of that name.
  [[nodiscard]] const std::string& label(const std::string& name) const;
  [[nodiscard]] bool has_label_for(const JobSpec& job) const;
  [[nodiscard]] GpuMask with_memory(Bytes least) const;
  [[nodiscard]] Resources resources() const { return {spec.cpus, static_cast<double>(spec.memory.count)}; }
  /// What `job` takes here along with `gpus` of its GPUs.
  [[nodiscard]] Resources needs_of(const JobSpec& job, int gpus) const;
};

/// Hosts by the value of one label, with "" for those that lack it.
using HostGroups = std::map<std::string, std::vector<Host*>>;

class Hosts {
 public:
  Hosts();

  /// Makes an unknown one if there is none. Hosts stay at their addresses for good.
  Host& named(const std::string& name);
  [[nodiscard]] Host* find(const std::string& name) const;
  [[nodiscard]] const std::vector<Host*>& all() const { return all_; }
  void update(Host& host, const HostSpec& spec, bool known, const Budgets& budgets);
  void set_rates(const Budgets& budgets);
  void set_spare(Host& host, bool spare);
  [[nodiscard]] int spares() const { return spares_; }

  /// The known hosts that have GPUs. Valid until the next `update`.
  [[nodiscard]] const HostGroups& by_label(const std::string& name) const;
  /// Whether hosts have ever been in more than one domain.
  [[nodiscard]] bool has_domains() const { return domains_.size() > 1; }
  /// For `Job::same`.
  int same_id(const JobSpec& job);

  /// 0 stands for any type.
  int type_id(const std::string& gpu_type);

  /// The GPUs in service less those of spares, and the same at the charge rates.
  [[nodiscard]] int gpus() const { return gpus_; }
  [[nodiscard]] double worth() const { return gpus_ > 0 ? worth_ : 0; }

  /// The most GPUs that a host has had.
  [[nodiscard]] int largest() const { return largest_; }

  /// How many GPUs `job` takes on each of its hosts, most first. Empty if the open ones `among` are too few.
  [[nodiscard]] static std::vector<int> layout(const Job& job, std::span<Host* const> among,
                                               bool with_spares);
  /// Why the known hosts could never run `job`.
  [[nodiscard]] std::optional<std::string> impossible(const JobSpec& job) const;

 private:
  void count_capacity(const Host& host, int sign);

  std::deque<Host> storage_;
  std::vector<Host*> all_;
  std::map<std::string, Host*> by_name_;
  std::vector<std::string> types_;
  std::map<std::string, int> domains_;
  std::map<std::pair<std::string, std::string>, int> sames_;
  mutable std::map<std::string, HostGroups> groups_;
  int spares_ = 0;
  int largest_ = 0;
  int gpus_ = 0;
  double worth_ = 0;
};

inline bool is_on_spare(const Job& job) {
  return std::any_of(job.seats.begin(), job.seats.end(), [](const Seat& seat) { return seat.host->spare; });
}

GpuMask mask_of(const std::vector<int>& gpus);
Placement placement_of(const Seats& seats);
/// The GPUs of `seats` at the charge rates.
double worth_of(const Seats& seats, const Budgets& budgets);

}  // namespace gpurota::policy
