#include "cli/report/figures.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "proto/activity.pb.h"
#include "proto/names.h"
#include "scheduler/policy/budgets.h"

namespace gpurota::cli::report {
namespace {

using activity::Measure;
using activity::Totals;

/// Sums that should be equal differ by their rounding, and by the moments that a leader takes to start.
constexpr double kDust = 1e-3;
constexpr double kLeastGap = 0.5;

Figure over(double part, double whole) { return whole > 0 ? Figure(part / whole) : std::nullopt; }
double excess(double more, double less) { return more - less > kDust ? more - less : 0; }

/// A later leader may send more measures.
void add(Totals& sum, const google::protobuf::RepeatedField<double>& more) {
  for (int measure = 0; measure < std::min<int>(more.size(), activity::kMeasures); ++measure)
    sum.at(measure) += more[measure];
}

void add(Use& sum, const proto::AccountActivity& own) {
  Totals totals{};
  add(totals, own.totals());
  add(sum.totals, own.totals());
  sum.delivered += std::min(totals[activity::kOwed], totals[activity::kUsed]);
}

/// So that `a/b` comes straight after `a`, and before `a-b`.
std::string tree_key(std::string_view path) {
  std::string key(path);
  std::ranges::replace(key, '/', '\0');
  return key;
}

void add_accounts(Report& report, const proto::Activity& activity) {
  const Use none{.watched = report.cluster.totals[activity::kWatched] > 0};
  report.jobs = none;
  std::map<std::string, Account> accounts;
  for (const proto::AccountActivity& own : activity.accounts()) {
    Account& account =
        accounts[tree_key(own.account())] = {.name = own.account(), .why = own.why(), .use = none};
    if (own.has_entitlement()) account.entitlement = own.entitlement();
    if (own.held_size() != activity.intervals_size()) continue;
    for (const Stretch& interval : report.intervals)
      account.held.push_back(own.held(static_cast<int>(account.held.size())) / (interval.to - interval.from));
  }
  for (const proto::AccountActivity& own : activity.accounts()) {
    add(report.jobs, own);
    Account& account = accounts.at(tree_key(own.account()));
    add(account.use, own);
    for (auto path = parent_account(own.account()); !path.empty(); path = parent_account(path)) {
      const auto above = accounts.find(tree_key(path));
      if (above == accounts.end()) continue;
      add(above->second.use, own);
      above->second.leaf = false;
      ++account.depth;
    }
  }
  for (auto& [key, account] : accounts) report.accounts.push_back(std::move(account));
}

/// `counts` are in the order of their waits. A percentile is the least wait that so many jobs did not exceed.
Waits summed(Waits waits, const std::vector<const proto::WaitCount*>& counts) {
  for (const proto::WaitCount* count : counts) {
    waits.jobs += count->jobs();
    waits.waiting += count->waiting() ? count->jobs() : 0;
  }
  const auto at = [&](double part) {
    double left = std::ceil(part * static_cast<double>(waits.jobs));
    for (const proto::WaitCount* count : counts) {
      left -= static_cast<double>(count->jobs());
      if (left <= 0) return count->wait_s();
    }
    return counts.back()->wait_s();
  };
  waits.p50 = at(0.5);
  waits.p90 = at(0.9);
  waits.longest = counts.back()->wait_s();
  return waits;
}

std::vector<Waits> waits_of(const proto::Activity& activity) {
  std::vector<const proto::WaitCount*> counts;
  for (const proto::WaitCount& count : activity.waits()) counts.push_back(&count);
  std::ranges::sort(counts, {}, [](const proto::WaitCount* count) { return count->wait_s(); });
  std::map<std::tuple<bool, std::string, uint32_t>, std::vector<const proto::WaitCount*>> groups;
  for (const proto::WaitCount* count : counts) {
    const std::string job_class = count->unallocated() ? "" : proto::name_of(count->job_class());
    for (const uint32_t gpus : {0U, count->gpus()})
      groups[{count->unallocated(), job_class, gpus}].push_back(count);
    if (!job_class.empty()) groups[{false, "", 0}].push_back(count);
  }
  std::vector<Waits> waits;
  for (const auto& [group, members] : groups) {
    const auto& [unallocated, job_class, gpus] = group;
    waits.push_back(summed({.has_window = !unallocated, .job_class = job_class, .gpus = gpus}, members));
  }
  return waits;
}

}  // namespace

double Use::unallocated() const { return excess(held(), totals[activity::kAllocated]); }
Figure Use::owed() const { return watched ? Figure(totals[activity::kOwed]) : std::nullopt; }
Figure Use::busy() const {
  return totals[activity::kTimed] > 0 ? Figure(totals[activity::kBusy]) : std::nullopt;
}
Figure Use::delivered_of_owed() const { return over(delivered, totals[activity::kOwed]); }
Figure Use::unallocated_of_held() const { return over(unallocated(), held()); }
Figure Use::busy_of_timed() const { return over(totals[activity::kBusy], totals[activity::kTimed]); }
Figure Use::timed_of_held() const { return over(std::min(totals[activity::kTimed], held()), held()); }
Figure Use::switching_of_held() const { return over(goodput()[policy::Part::kSwitching], held()); }

policy::Goodput Use::goodput() const {
  policy::Goodput goodput{.interruptions =
                              static_cast<uint64_t>(std::round(totals[activity::kInterruptions]))};
  std::copy_n(totals.begin(), policy::kParts, goodput.parts.begin());
  return goodput;
}

double Stretch::unwatched_s() const {
  const double gap = to - from - totals[activity::kWatched];
  return gap >= kLeastGap || totals[activity::kWatched] == 0 ? gap : 0;
}

Figure Stretch::mean(Measure measure) const {
  if (measure == activity::kBusy && totals[activity::kTimed] == 0) return std::nullopt;
  return over(totals.at(measure), measure >= activity::kWatched ? totals[activity::kWatched] : to - from);
}

Figure Stretch::mean_free() const {
  return over(excess(totals[activity::kInService], totals[activity::kOccupied]), totals[activity::kWatched]);
}

Figure Stretch::occupancy() const { return over(totals[activity::kOccupied], totals[activity::kUsable]); }
Figure Stretch::utilisation() const {
  return over(totals[activity::kOccupied], totals[activity::kInService]);
}

Figure Stretch::progress() const {
  // Jobs work on without a leader, but nobody counts what they could have used.
  if (unwatched_s() > 0.001 * (to - from)) return std::nullopt;
  const double usable = totals[activity::kUsable];
  return over(std::min(totals.at(activity::measure_of(policy::Part::kUseful)), usable), usable);
}

Figure Stretch::fragmentation() const {
  return over(totals[activity::kScattered], totals[activity::kInService]);
}

Figure Stretch::stranded() const {
  if (totals[activity::kWatched] == 0) return std::nullopt;
  return excess(totals[activity::kUsable], totals[activity::kOccupied]);
}

bool Report::measures(policy::Part part) const {
  using policy::Part;
  return !simulation || part == Part::kUseful || part == Part::kQueueing || part == Part::kSwitching;
}

Report report_of(const proto::Activity& activity, const std::string& account,
                 const std::optional<Simulation>& simulation) {
  Report report{.simulation = simulation,
                .account = account,
                .gpu_models = {activity.gpu_models().begin(), activity.gpu_models().end()},
                .has_charge_rates = activity.has_charge_rates(),
                .recorded_from = activity.recorded_from(),
                .cluster = {activity.from(), activity.from()},
                .waits = waits_of(activity)};
  for (const proto::Activity::Interval& interval : activity.intervals()) {
    add(report.intervals.emplace_back(Stretch{report.cluster.to, interval.to()}).totals, interval.totals());
    add(report.cluster.totals, interval.totals());
    report.cluster.to = interval.to();
  }
  if (!simulation) report.repairs = Repairs{activity.repairs(), activity.repairs_by_person()};
  add_accounts(report, activity);
  return report;
}

}  // namespace gpurota::cli::report
