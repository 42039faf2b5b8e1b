// A small cluster around the policy, which carries out its decisions and checks each against the contract
// from its own record.
#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "scheduler/policy/policy.h"

namespace gpurota::policy {

/// Not zero, so that rounding is what it is in a real cluster.
inline constexpr Time kStart{1.8e9};

Budgets shares(std::initializer_list<std::pair<std::string, double>> accounts);
inline const Budgets kEqual = shares({{"a", 1}, {"b", 1}});
HostSpec host(const std::string& name, int gpus, const std::string& type = "NVIDIA H100 80GB HBM3");
/// Of user u1, with switching costs of a hundredth of its window each way.
JobSpec job(const std::string& account, int gpus, double window_s);
/// The same for a part of one GPU. A GPU has 80 GiB.
JobSpec tenant(const std::string& account, int weight, double window_s, uint64_t gib = 1);
/// Throws if there is no such account.
AccountFigures figures_of(Policy& policy, const std::string& account, Time now);

struct WorldJob {
  enum State { kWaiting, kStarting, kRunning, kStopping, kEnded };

  JobSpec spec;
  Seconds work = kNever;
  State state = kWaiting;
  Placement placement;
  std::optional<Suspension> suspension;
  bool allocated = false;
  /// When it next begins, ends or lets go.
  Time due = kNever;
  Time began{};
  Time safe_until{};
  Time held_until{};
  Seconds ran{};
  /// In seconds since `kStart`.
  std::vector<double> starts;
  int preemptions = 0;
};

class World {
 public:
  World(const Budgets& budgets, const std::vector<HostSpec>& hosts, Order order = Order::kFair);

  /// The policy decides in the next `run`.
  JobId submit(JobSpec spec, double work_s = kNever.count());
  void cancel(JobId id);
  void hold(JobId id, Time until);
  void set_host(const HostSpec& spec);
  void remove_host(const std::string& name);
  /// Throws at the first decision that breaks the contract.
  void run(double seconds);

  WorldJob& operator[](JobId id) { return jobs.at(id); }
  [[nodiscard]] bool runs(JobId id) const { return jobs.at(id).state == WorldJob::kRunning; }
  /// Of progress, by all the jobs that `counts`.
  [[nodiscard]] double gpu_seconds(const std::function<bool(const JobSpec&)>& counts) const;
  [[nodiscard]] double gpu_seconds(const std::string& account) const;
  [[nodiscard]] int preemptions() const;
  Explanation why(JobId id) { return policy.explain(id, now).value(); }

  Time now = kStart;
  Policy policy;
  std::map<JobId, WorldJob> jobs;
  std::vector<Decision> decisions;
  std::set<std::string> spares;
  int rounds = 0;
  /// Whether a preempted job that cannot move stays tied to its host, and to its GPUs.
  bool parks = true;
  bool same_gpus = false;
  std::function<bool(const Decision&)> refuses = [](const Decision&) { return false; };
  std::function<bool()> start_fails = [] { return false; };
  Seconds retry_after{100};

 private:
  void carry_out(const Decision& decision);
  void check_placement(const WorldJob& starting, const Placement& placement) const;
  void check_room(const WorldJob& starting, const std::string& host, int gpu) const;
  void step(WorldJob& due);
  void vacate(WorldJob& leaving, WorldJob::State state);

  std::map<std::string, HostSpec> hosts_;
};

}  // namespace gpurota::policy
