#include "scheduler/leader/jobs/stints.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "scheduler/leader/planning/policy_terms.h"
#include "scheduler/leader/planning/policy_updates.h"
#include "scheduler/leader/records/activity.h"
#include "scheduler/leader/records/goodput.h"
#include "scheduler/leader/records/lost_work.h"
#include "scheduler/leader/records/tally.h"
#include "scheduler/leader/records/timeline.h"

namespace gpurota::leader {
namespace {

using proto::JobReport;
using proto::Stint;

/// The two wall times may straddle a step of the clock. The stint's own durations limit the harm.
Seconds switching_cost(const Stint& stint, double from, double to) {
  return std::min(duration(to - from), duration(stint.held_s() - stint.ran_s()));
}

void take_open_stint(State& state, Job& job, const Stint& stint) {
  proto::Holding& holding = *job.mutable_holding();
  *holding.mutable_stint() = stint;
  if (holding.has_began_at() || stint.began() == 0) return;

  const Seconds starting = switching_cost(stint, stint.acquired(), stint.began());
  const policy::Time acquired = state.now - duration(stint.held_s());
  policy::Time began = acquired + starting;
  // A gang's window counts from when all of it can run.
  for (const proto::Member& member : job.members()) began = std::max(began, Seconds(member.began_at()));
  if (acquired - Seconds(holding.acquired_at()) > kLate) {
    holding.set_acquired_at(acquired.count());
    state.policy_is_off = true;
  }
  if (state.now - began > kLate) state.policy_is_off = true;
  holding.set_began_at(std::max(began.count(), holding.acquired_at()));
  job.set_resume_cost_s(starting.count());
  job.clear_mismatches();
  state.touch(job);
  tell_switching_cost(state, job);
  state.policy->began(job.id(), state.now);
}

void take_ended_stint(State& state, Job& job, Stint stint) {
  stint.set_hardware_fault(is_hardware_fault(state, job, stint));
  const Seconds held = duration(stint.held_s());
  const policy::Time acquired = std::min(Seconds(job.holding().acquired_at()), state.now - held);
  const auto charges = charges_of(job, acquired, held);
  state.ledger.add_stint(job.id(), stint, charges);
  add_stint_to_timeline(state, job, stint);

  for (const policy::UsageRecord& usage : charges) {
    const double rate = state.budgets.charge_rate(usage.gpu_type);
    job.set_charged_gpu_seconds(job.charged_gpu_seconds() +
                                (usage.to - usage.from).count() * usage.gpus * rate);
  }
  count_stint(state, job, stint, acquired, charges);
  if (state.tally != nullptr) state.tally->stint_ended(stint, job.holding().yielding());
  add_stint_to_activity(state, job, stint, acquired, charges);
  job.set_gpu_seconds(job.gpu_seconds() + held.count() * size_of(job));
  *job.mutable_gpu_time() = gpu_time_with(job, stint);
  job.set_ended_stints_ran_s(job.ended_stints_ran_s() + duration(stint.ran_s()).count());
  if (job.first_began() == 0) job.set_first_began(stint.began());
  job.set_resume_cost_s(switching_cost(stint, stint.acquired(), stint.began()).count());
  if (is_switch(stint.ended_by())) {
    job.set_suspend_cost_s(switching_cost(stint, stint.stopped(), stint.released()).count());
  }
  job.set_released_at((acquired + held).count());
  *job.mutable_last_stint() = std::move(stint);
  job.mutable_holding()->clear_stint();
  state.touch(job);
}

/// A stint is over once its job is parked, before it is known whether the store that follows will succeed.
void amend_rung(State& state, Job& job, const Stint& stint) {
  if (job.last_stint().ended_by() != proto::ENDED_BY_PARK || stint.ended_by() != proto::ENDED_BY_STORE)
    return;
  job.mutable_last_stint()->set_ended_by(stint.ended_by());
  state.ledger.amend_stint(job.id(), job.last_stint());
  add_store_to_timeline(state, job);
  state.touch(job);
}

}  // namespace

Seconds duration(double seconds) {
  constexpr double kLongest = 1e10;
  return Seconds(std::isfinite(seconds) ? std::clamp(seconds, 0.0, kLongest) : 0);
}

proto::GpuTime gpu_time_with(const Job& job, const proto::Stint& stint) {
  proto::GpuTime time = job.gpu_time();
  time.set_held_s(time.held_s() + duration(stint.held_s()).count());
  time.set_sliced_s(time.sliced_s() + duration(stint.sliced_s()).count());
  if (stint.has_busy_s()) time.set_busy_s(time.busy_s() + duration(stint.busy_s()).count());
  if (stint.has_first_kernel_s() && !time.has_first_kernel_s()) {
    time.set_first_kernel_s(job.ended_stints_ran_s() + duration(stint.first_kernel_s()).count());
  }
  return time;
}

bool stint_is_recorded(const Job& job) {
  return job.last_stint().incarnation() == job.assignment().incarnation();
}

/// A job is given GPUs again only once its last stint is in the ledger, so only the latest can be news.
void take_stints(State& state, Job& job, const JobReport& report) {
  for (const Stint& stint : report.stints()) {
    if (stint.incarnation() == job.last_stint().incarnation()) amend_rung(state, job, stint);
    if (!job.has_holding() || stint_is_recorded(job)) continue;
    if (stint.incarnation() != job.assignment().incarnation()) continue;
    job.mutable_work()->set_ran_before_s(duration(report.ran_s() - stint.ran_s()).count());
    if (stint.ended_by() != proto::ENDED_BY_NOTHING && (stint.released() != 0 || !report.holds_gpus())) {
      take_ended_stint(state, job, stint);
    } else {
      take_open_stint(state, job, stint);
    }
  }
}

void abandon_stint(State& state, Job& job, const std::string& reason) {
  if (!job.holding().has_stint()) return;
  Stint stint = job.holding().stint();
  stint.set_released(stint.acquired() + stint.held_s());
  stint.set_stopped(stint.released());
  stint.set_ended_by(proto::ENDED_BY_FAULT);
  stint.set_reason(reason);
  take_ended_stint(state, job, stint);
}

}  // namespace gpurota::leader
