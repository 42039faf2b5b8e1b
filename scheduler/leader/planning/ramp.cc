#include "scheduler/leader/planning/ramp.h"

#include <algorithm>

#include "scheduler/leader/jobs/goals.h"

namespace gpurota::leader {
namespace {

bool stops(proto::Goal goal) { return goal != proto::GOAL_RUN && goal != proto::GOAL_CHECKPOINT; }

}  // namespace

void set_ramp_limit(State& state, double limit) {
  if (limit == state.stops.ramp.rate()) return;
  state.stops.ramp.set_rate(limit, state.now);
  state.policy->set_ramp(limit, state.now);
  state.policy_has_news = true;
}

bool passes_ramp(State& state, const Job& job, proto::Goal goal, bool urgent) {
  Stops& all = state.stops;
  if (all.ramp.rate() == 0 || !stops(goal) || !job.has_holding()) return true;
  const bool is_stopping = !job.settled() && stops(job.assignment().goal());
  if (is_stopping || job.state() == proto::STATE_PAUSED) return true;
  const bool is_next = all.line.empty() || all.line.front() == job.id();
  if (urgent || (is_next && all.ramp.is_open(state.now))) {
    all.ramp.pass(size_of(job), state.now);
    return true;
  }
  if (all.waiting.insert(job.id()).second) all.line.push_back(job.id());
  return false;
}

void tend_ramp(State& state) {
  Stops& all = state.stops;
  while (!all.line.empty() && all.ramp.is_open(state.now)) {
    const JobId id = all.line.front();
    if (const auto job = state.jobs.find(id); job != state.jobs.end()) steer(state, job->second);
    all.line.pop_front();
    all.waiting.erase(id);
  }
}

policy::Time next_ramp_look(const State& state) {
  return state.stops.line.empty() ? policy::kNever : std::max(state.now, state.stops.ramp.opens_at());
}

}  // namespace gpurota::leader
