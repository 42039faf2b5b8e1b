// The account tree: entitlements, usage, caps, and what each account is still owed.
#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "scheduler/policy/budgets.h"
#include "scheduler/policy/reports.h"
#include "scheduler/policy/state/fair_tree.h"
#include "scheduler/policy/state/job.h"
#include "scheduler/policy/state/meter.h"

namespace gpurota::policy {

/// Some GPUs and their worth at the charge rates, which is exactly zero when there are none.
struct Load {
  double gpus = 0;
  double worth = 0;

  /// `sign` is 1 to add the job and -1 to take it away.
  void add(const Job& job, int sign) {
    add_gpus(gpus, sign * job.spec.size());
    worth = gpus == 0 ? 0 : worth + sign * job.worth;
  }
};

/// One user in all accounts.
struct Person {
  /// Its debug jobs that have GPUs.
  int debug_jobs = 0;
  std::vector<User*> users;
};

/// One user in one account.
struct User {
  int index = 0;
  /// Allocated GPUs that it has or is being handed, without those that it is giving back.
  Load granted;
  double unallocated_gpus = 0;
  /// `granted`, averaged over the last few turns up to `averaged_at`.
  double average = 0;
  Time averaged_at{};
  int reservations = 0;
  std::vector<Lane*> lanes;
  /// When the job at the head of its queue last got GPUs.
  Time head_started = kLongAgo;
  Person* person = nullptr;
};

struct Account {
  /// Allocated GPUs that its jobs have or are being handed, without those that they are giving back.
  Load granted;
  /// Its entitlement in GPUs at the charge rates.
  double entitled = 0;
  /// The same in GPUs, whatever their charge rates, for showing.
  double entitled_gpus = 0;
  /// GPU-seconds that it was owed and did not get. Negative for what it took that others were owed.
  double balance = 0;
  /// GPUs that it may draw beyond its entitlement for now, because it has used less than that over the
  /// lookback.
  double savings = 0;
  /// Its usage over the lookback, with the windows granted, for each unit of entitlement.
  double served = 0;
  /// What the search under way would take from it.
  double picked = 0;
  int rank = 0;
  /// Whether a job that starts now is allocated, and whether one that is allocated stays so.
  bool funded = false;
  bool chargeable = false;

  /// Allocated GPUs held, and GPUs of jobs with a window that wait or hold GPUs.
  Load charged;
  Load demand;
  /// The rest of the windows granted here and below, and the rate at which it runs down.
  double committed = 0;
  Load committing;
  double unallocated_gpus = 0;
  /// Those of `unallocated_gpus` whose jobs have a window.
  double demoted_gpus = 0;
  double waiting_gpus = 0;
  int waiting_debug_jobs = 0;
  /// No later than any of its lanes' `next_look`.
  Time next_look = kNever;
  /// The last of `Cluster::offers` that none of its jobs could use.
  uint64_t declined = 0;
  /// No later than the `place` of any job that is first in its lane.
  Time earliest_place = kNever;
  int waiting_users = 0;
  /// Where it stood in line for offer `listed_for` when a round ran out of time, so that the next can go on.
  std::optional<Standing> standing;
  uint64_t listed_for = 0;
  std::map<Shape, Lane> lanes_by_shape;
  /// The same, in a form that is quicker to walk.
  std::vector<Lane*> lanes;
  std::vector<Job*> holders;
  std::map<std::string, User> users;

  std::string path;
  int index = 0;
  Account* parent = nullptr;
  bool in_budgets = false;
  bool leaf = false;
  double share = 0;
  double entitlement = 0;
  std::optional<double> cap;
  Meter used;
  Meter owed;
  double owed_rate = 0;
  double owed_untaken = 0;
  /// Owed less used, in the records that it was rebuilt from.
  double restored = 0;
};

/// The GPUs that the account is owed just now, at the charge rates.
double owed_rate(const Account& account);

class Accounts {
 public:
  Accounts(const Budgets& budgets, Time now);

  [[nodiscard]] const Budgets& budgets() const { return budgets_; }
  void set_budgets(const Budgets& budgets);
  /// The cluster's GPUs, at the charge rates and by number.
  void set_capacity(double worth, double gpus);

  /// Makes it if need be: an account that the budgets lack can still have jobs and usage. Accounts stay at
  /// their addresses for good.
  Account& named(const std::string& path);
  [[nodiscard]] Account* find(const std::string& path) const;
  User& user(Account& account, const std::string& name);
  /// Each after its parent, the root first.
  [[nodiscard]] const std::vector<Account*>& all() const { return all_; }

  /// Books the time up to `now`, in which nothing changed. True if a grant ended.
  bool advance(Time now);
  /// When the next grant ends.
  [[nodiscard]] Time next_change() const { return next_change_; }

  /// Changes the rate at which `account` and its ancestors use GPU time, from `at` on.
  void charge(Account& account, double worth, Time at);
  /// Counts (`sign` 1) or stops counting (-1) the rest of the job's window as used.
  void commit(const Job& job, int sign);
  void restore_usage(Account& account, double worth, Time from, Time to);
  void restore_owed(const OwedRecord& record);
  std::vector<OwedRecord> take_owed();

  double used(Account& account) const { return account.used.total(lookback_); }
  /// Brings `funded` and `chargeable` up to date.
  void check_funding(Account& account) const;
  [[nodiscard]] bool has_caps() const { return has_caps_; }
  /// Brings each `rank` up to date. True if that took work.
  bool rank();

  [[nodiscard]] AccountFigures figures(Account& account) const;
  [[nodiscard]] std::vector<AccountFigures> figures() const;

 private:
  void apply_budgets();
  void book(Time until);
  void count_savings();
  void add_own_figures(Account& account, AccountFigures& sum) const;
  [[nodiscard]] AccountFigures tree_figures(Account& account) const;

  Budgets budgets_;
  Lookback lookback_;
  Time next_change_ = kNever;
  Time owed_taken_;
  double capacity_ = 0;
  double gpus_ = 0;
  bool has_caps_ = false;
  bool ranked_ = false;
  std::deque<Account> storage_;
  std::vector<Account*> all_;
  std::map<std::string, Account*> by_path_;
  std::map<std::string, Person> persons_;
  std::vector<FairTreeNode> tree_;
};

}  // namespace gpurota::policy
