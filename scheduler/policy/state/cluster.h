// All that the policy knows, and the changes of a job's phase, which keep every index and sum in step.
#pragma once

#include <map>
#include <set>
#include <unordered_map>
#include <utility>
#include <vector>

#include "scheduler/policy/policy.h"
#include "scheduler/policy/ramp.h"
#include "scheduler/policy/state/accounts.h"
#include "scheduler/policy/state/hosts.h"
#include "scheduler/policy/state/job.h"

namespace gpurota::policy {

/// A user's standing in its account remembers about this many turns.
inline constexpr double kUserMemoryInTurns = 4;

class Cluster {
 public:
  Cluster(const Budgets& budgets, Time start, Order claim_order);

  /// Books the time up to `to`, and ends the windows and holds that end by then.
  void advance(Time to);
  /// When a hold or a grant ends next.
  [[nodiscard]] Time next_timer() const;
  void set_budgets(const Budgets& budgets);
  void set_host(Host& host, const HostSpec& spec, bool known);
  void set_spare(Host& host, bool spare);

  Job* find(JobId id);
  /// A job as `add` would make it, but not in the cluster.
  Job describe(const JobSpec& spec, const JobPast& past);
  void add(const JobSpec& spec, const JobPast& past);
  void remove(Job& job);

  /// Every change to a job that holds no GPUs stands between these two. `withdraw` takes it out of its lane
  /// or its hold, with its reservation or promise; `enqueue` puts it back.
  void withdraw(Job& job);
  void enqueue(Job& job);
  /// A job that has yet to start loses its reservation or promise, and waits again.
  void drop_seats(Job& job);
  void set_suspension(Job& job, const std::optional<Suspension>& suspension);
  void set_switching_cost(Job& job, Seconds suspend_cost, Seconds resume_cost);
  void set_replaces(Job& job, bool replaces);

  void reserve(Job& job, const Seats& seats, Time ready);
  void promise(Job& job, const Seats& seats, bool allocated);
  void start(Job& job, const Seats& seats, bool allocated, Time acquired);
  void begin(Job& job, Time at);
  void stop(Job& job, bool moving);
  /// Undoes `stop`, and with it the promises of the job's GPUs.
  void keep_running(Job& job);
  /// Puts back in the queue each job that was promised GPUs which `holder` is not leaving after all.
  void break_promises(const Job& holder);
  /// Leaves the job withdrawn.
  void release(Job& job);
  void reclassify(Job& job, bool allocated);

  /// Makes every lane of `account`, or of all accounts, worth a look.
  static void wake(Account& account);
  void wake_all() { all_woken = true; }

  /// The usual length of a stint here: seconds in one cluster and hours in another. Every span of time that
  /// the policy judges fairness over is a multiple of it.
  [[nodiscard]] Seconds turn() const { return turn_; }
  /// The fraction of the cluster that preemptions have cost of late.
  [[nodiscard]] double switching_loss() const;
  /// The user's allocated GPUs, averaged over the last few turns.
  double average_gpus(User& user) const;

  const Order order;
  Time now;
  Accounts accounts;
  Hosts hosts;
  std::map<JobId, Job*> handovers;
  /// See `JobSpec::replaces`.
  std::map<JobId, Job*> replacements;
  SpareCounts spare_counts;
  /// For starts.
  Ramp ramp;
  /// Hosts where GPUs have come free since the last round.
  std::vector<Host*> freed;
  bool all_woken = false;
  int lanes = 0;
  int reserved_gpus = 0;
  int moving_jobs = 0;
  Time last_debug_job = kLongAgo;
  /// See `Job::quick`.
  int quick_jobs = 0;
  int quick_unallocated_jobs = 0;
  /// Waiting jobs of one GPU that have no window and can run anywhere.
  int fillers = 0;
  /// Tenants that hold GPUs.
  int tenants = 0;
  /// As the last round counted them.
  int free_gpus = 0;
  std::map<JobId, Job*> reservations;
  /// Until then only this job may make a reservation.
  std::pair<Time, JobId> next_to_reserve{kLongAgo, 0};
  /// When a window that stands in the way of a move ends.
  Time next_move_look = kNever;
  /// Counts the times that freed GPUs were offered to the waiting jobs.
  uint64_t offers = 0;
  /// The hosts of an offer that the last round had no time to finish.
  std::vector<Host*> still_offered;
  uint64_t searches = 0;

 private:
  static void count_demand(const Job& job, int sign);
  static void count_waiting(const Job& job, int sign);
  static void count_debug(const Job& job, int sign);
  void join_lane(Job& job);
  void leave_lane(Job& job);
  void count_turn(const Job& job, int sign);
  void count_granted(const Job& job, int sign) const;
  void count_holder(Job& job, int sign);
  void set_protection(Job& job, Time until);
  void count_quick(Job& job);
  void note_freed(Host& host);
  void wake_all_if_cheap();
  [[nodiscard]] double expected_worth(const JobSpec& spec) const;

  std::unordered_map<JobId, Job> jobs_;
  /// Held jobs by the end of their hold, and charged jobs by the end of their window.
  std::set<std::pair<Time, JobId>> holds_;
  std::set<std::pair<Time, JobId>> windows_;
  Seconds turn_;
  double log_stints_ = 0;
  int stints_ = 0;
  double switching_gpu_seconds_ = 0;
};

}  // namespace gpurota::policy
