#include "scheduler/leader/jobs/idleness.h"

#include <cmath>
#include <csignal>

#include "scheduler/leader/planning/policy_updates.h"

namespace gpurota::leader {
namespace {

/// Longer than a look at a plot, and shorter than a lunch.
constexpr Seconds kDefaultIdle{10 * 60};

}  // namespace

Result<> admit_interaction(proto::JobSpec& spec) {
  // A shell at a terminal ignores TERM.
  if (spec.has_terminal() && !spec.has_signal()) spec.set_signal(SIGHUP);
  if (spec.job_class() != proto::CLASS_INTERACTIVE) {
    if (spec.has_idle_s())
      return fail("--idle is for an interactive job; add --class interactive, or leave it out");
    return {};
  }
  if (spec.has_adoption())
    return fail("an adopted process cannot be interactive; start it with `gpurota shell`");
  if (!spec.has_idle_s()) spec.set_idle_s(kDefaultIdle.count());
  if (!std::isfinite(spec.idle_s()) || spec.idle_s() < 0) return fail("--idle cannot be {}", spec.idle_s());
  return {};
}

bool is_idle(const Job& job) { return job.idle() && !job.woken() && is_suspended(job.state()); }

std::string why_idle(const Job& job) {
  const char* wakes =
      job.state() == proto::STATE_STORED ? "it is attached to, typed at or resumed" : "its next CUDA call";
  return fmt::format("idle and not charged until {}: {}", wakes, job.reason());
}

void take_idleness(State& state, Job& job, const proto::JobReport& report) {
  const bool woken = job.woken() && is_suspended(job.state());
  if (report.idle() == job.idle() && woken == job.woken()) return;
  job.set_idle(report.idle());
  job.set_woken(woken);
  state.touch(job);
  tell_hold(state, job);
  if (job.state() == proto::STATE_PARKED) state.parked.insert(job.id());
}

void wake(Job& job) {
  if (job.spec().job_class() == proto::CLASS_INTERACTIVE && is_suspended(job.state())) job.set_woken(true);
}

}  // namespace gpurota::leader
