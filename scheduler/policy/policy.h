// The scheduling policy: events in, decisions out. It reads no clock and does no I/O, so the same calls
// always give the same decisions. docs/scheduling.md says how it decides.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "scheduler/policy/budgets.h"
#include "scheduler/policy/reports.h"
#include "scheduler/policy/types.h"

namespace gpurota::policy {

struct Levels;

/// Who has the better claim. A cluster runs `kFair`; the other two are there to be compared with it.
enum class Order { kFair, kPriority, kFairTree };

/// Report any number of events, then call `decide`; call it again at `Plan::next`.
///
///     waiting --kStart--> starting --began--> running --kPreempt--> stopping --released--> waiting
///                                                 ^------------refused-----------'
///
/// A decision takes effect in the policy as it is returned. `released` and `remove_job` are right at any
/// stage. An event for an unknown job or host, or one that does not fit the job's stage, is ignored, so a
/// repeated report is harmless. A `now` before an earlier one counts as that one. Not thread-safe.
///
/// To rebuild after a restart: construct, `set_host` for each host, `restore_usage` and `restore_owed` for
/// the last lookback, then `add_job` for each live job with its `restore_stint`, `set_suspension` and `hold`.
class Policy {
 public:
  Policy(const Budgets& budgets, Time now, Order order = Order::kFair);
  Policy(Policy&&) noexcept;
  Policy& operator=(Policy&&) noexcept;
  ~Policy();

  /// Usage stays with each account's path. Jobs of an account that is gone stay, and run unallocated once
  /// their windows end. A longer lookback fills as time passes; rebuild the policy to fill it at once.
  void set_budgets(const Budgets& budgets, Time now);

  /// Adds a host, or replaces what is known of it. Jobs keep their GPUs.
  void set_host(const HostSpec& host, Time now);
  /// Jobs that still hold GPUs there are released. Those suspended there wait until it is back, or until
  /// `set_suspension` unties them.
  void remove_host(const std::string& name, Time now);

  /// The policy chooses the spares, and reports each change in `Plan::spares`.
  void set_spares(const SpareCounts& counts, Time now);
  /// Limits starts to so many GPUs a second, or not at all with 0. Stops are the caller's to pace.
  void set_ramp(double gpus_per_second, Time now);

  void add_job(const JobSpec& job, Time now, const JobPast& past = {});
  /// The job has ended or was cancelled, and its GPUs are free.
  void remove_job(JobId job, Time now);
  void set_switching_cost(JobId job, Seconds suspend_cost, Seconds resume_cost, Time now);
  void set_may_move(JobId job, bool may_move, Time now);
  /// See `JobSpec::replaces`. Call it before or after `released`.
  void set_replaces(JobId job, bool replaces, Time now);
  /// See `JobSpec::same`. A job keeps the GPUs that it holds.
  void set_same_value(JobId job, const std::string& value, Time now);

  /// The job runs, and its window counts from `now`.
  void began(JobId job, Time now);
  /// The job's GPUs are free and it waits again: it was preempted or suspended, or its start failed.
  void released(JobId job, Time now, const std::optional<Suspension>& suspension = std::nullopt);
  /// A `kPreempt` or a `kStore` was not carried out. The same is not asked again before `retry_at`.
  void refused(JobId job, Time retry_at, Time now);
  /// A waiting job was stored, or lost its state.
  void set_suspension(JobId job, const std::optional<Suspension>& suspension, Time now);
  /// The job is not started before `until`, and is owed nothing meanwhile: `kNever` for its owner's hold, a
  /// time for a back-off, and `now` to end either. A job that holds GPUs keeps them until `released`.
  void hold(JobId job, Time until, Time now);

  [[nodiscard]] Plan decide(Time now);

  /// Empty for an unknown job. Explanations change no decision.
  [[nodiscard]] std::optional<Explanation> explain(JobId job, Time now);
  /// The same for a job as if it were submitted now. Its id is not used. Takes time in proportion to the
  /// queue; `impossible` is the quick check.
  [[nodiscard]] Explanation preview(const JobSpec& job, Time now);
  /// Why no known host, even empty and open, could run this job. Empty if one could.
  [[nodiscard]] std::optional<std::string> impossible(const JobSpec& job) const;
  /// The same for a job with `parts`, which are given here and need not have been added.
  [[nodiscard]] std::optional<std::string> impossible(const JobSpec& whole,
                                                      const std::vector<JobSpec>& parts) const;
  /// Whether a waiting job that is tied to its host could have GPUs at once on another of `hosts`, and cannot
  /// count on any at home within `cost`. Changes no decision.
  [[nodiscard]] bool gains_by_moving(JobId job, const HostSet& hosts, Seconds cost, Time now);
  /// With at most so many jobs in its head. Changes no decision.
  [[nodiscard]] Line line(size_t most, Time now);
  /// Every account of the budgets, each before those below it.
  [[nodiscard]] std::vector<AccountFigures> accounts(Time now);
  /// They hold until the next event or decision. Takes time by the hosts and the accounts.
  [[nodiscard]] Levels levels(Time now);

  /// Puts a waiting job back on the GPUs that it held. False, with nothing changed, if they are unknown,
  /// taken, or not as many as the job needs. The stint's own time is charged here: pass none of it to
  /// `restore_usage`.
  bool restore_stint(JobId job, const Stint& stint, Time now);
  /// Makes a known host a spare again. If it is closed, it keeps that place until `awaited_until`.
  void restore_spare(const std::string& host, Time awaited_until, Time now);
  /// Records may come in any order. What lies before the lookback is dropped.
  void restore_usage(const UsageRecord& record, Time now);
  void restore_owed(const OwedRecord& record, Time now);
  /// What each account came to be owed since the last call, for the caller to keep for one lookback. Call it
  /// every minute or so: a crash loses only what was not taken.
  [[nodiscard]] std::vector<OwedRecord> take_owed(Time now);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace gpurota::policy
