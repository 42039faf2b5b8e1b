#include "scheduler/leader/jobs/joint_suspension.h"

#include <algorithm>

#include "proto/names.h"
#include "scheduler/leader/jobs/goals.h"

namespace gpurota::leader {

bool awaits_suspension(const Waiter& waiter) {
  return waiter.goal != proto::GOAL_UNKNOWN && waiter.goal != proto::GOAL_CANCEL;
}

void answer_joint_suspensions(State& state, const SuspendedWhole& whole, const std::vector<Job*>& parts) {
  if (std::ranges::any_of(parts, [](const Job* job) { return job->asked() != proto::GOAL_UNKNOWN; })) return;
  for (auto [entry, end] = state.waiters.equal_range(whole.id); entry != end;) {
    const Waiter waiter = entry->second;
    if (!awaits_suspension(waiter)) {
      ++entry;
      continue;
    }
    entry = state.waiters.erase(entry);
    const auto stayed =
        std::ranges::find_if(parts, [&](const Job* job) { return !has_reached(*job, waiter.goal); });
    if (stayed == parts.end()) {
      proto::JobView view = whole.view();
      *state.answer(waiter.ticket).mutable_job() = std::move(view);
      continue;
    }
    const Job& job = **stayed;
    state.refuse(waiter.ticket, fmt::format("{} is {}: {}; `gpurota resume {}` lets the other {} go on",
                                            whole.name_of_part(job), proto::name_of(job.state()),
                                            job.has_refusal() ? job.refusal().message() : "it was resumed",
                                            whole.id, whole.parts));
  }
}

}  // namespace gpurota::leader
