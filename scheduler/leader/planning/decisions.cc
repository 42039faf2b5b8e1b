#include "scheduler/leader/planning/decisions.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "scheduler/leader/jobs/former_host.h"
#include "scheduler/leader/jobs/gangs.h"
#include "scheduler/leader/jobs/goals.h"
#include "scheduler/leader/jobs/groups.h"
#include "scheduler/leader/planning/policy_updates.h"
#include "scheduler/leader/planning/ramp.h"
#include "scheduler/leader/planning/spares.h"
#include "scheduler/leader/records/activity.h"
#include "scheduler/leader/records/tally.h"

namespace gpurota::leader {
namespace {

using policy::Decision;

void start(State& state, Job& job, const Decision& decision) {
  const policy::Placement placement = in_rank_order(state, decision.placement);
  const policy::HostGpus& first = placement.front();
  set_out_for(state, job, first.host);
  proto::Assignment& assignment = *job.mutable_assignment();
  if (state.tally != nullptr && assignment.incarnation() == 0)
    state.tally->job_started(job.spec().job_class(),
                             state.now - Seconds(std::max(job.submitted_at(), job.ready_at())));
  assignment.set_incarnation(assignment.incarnation() + 1);
  assignment.set_window_s(decision.window.count());
  if (!job.on_host()) {
    assignment.set_visit(assignment.incarnation());
    *assignment.mutable_images() = job.images();
    // See proto/spare_copy.h.
    if (job.has_former_host() && !job.images().empty()) assignment.mutable_images(0)->set_local(true);
  }
  if (job.gang()) form_gang(state, job, placement);
  assignment.clear_gpus();
  for (const policy::HostGpus& place : placement) {
    Host& host = state.hosts.at(place.host);
    host.jobs.insert(job.id());
    for (const int position : place.gpus) assignment.add_gpus(host.uuids.at(position));
  }
  job.set_host(first.host);
  job.set_on_host(true);
  job.set_gpu_type(state.hosts.at(first.host).gpus.at(first.gpus.front()).type);
  job.clear_leave_retry_at();

  proto::Holding& holding = *job.mutable_holding();
  holding.set_acquired_at(state.now.count());
  if (decision.allocated) holding.add_charge_toggles_s(0);
  assign(state, job, proto::GOAL_RUN, decision.reason);
  tell_mobility(state, job);
}

/// Lets a host read the image of the job that comes next while its GPUs are still being freed.
void send_upcoming(State& state, const Job& next, const Host& host) {
  if (next.state() != proto::STATE_STORED || host.connection == 0) return;
  proto::Upcoming& upcoming = *state.message_to(host.connection).mutable_upcoming();
  upcoming.set_job(next.id());
  if (host.jobs.contains(next.id())) return;
  for (const proto::ImageInfo& image : next.images()) {
    if (is_shared(image)) *upcoming.add_images() = image;
  }
}

void preempt(State& state, Job& job, const Decision& decision) {
  // Its owner's own request already frees the GPUs. Should the agent refuse that, the yield follows.
  job.mutable_holding()->set_yielding(true);
  state.touch(job);
  job.mutable_holding()->set_hurried(decision.at_once);
  if (job.asked() >= proto::GOAL_PARK || is_evacuating(job)) {
    if (!decision.at_once) return;
    // It is asked again, now with no grace period.
    const proto::Assignment last = job.assignment();
    if (job.settled() || last.goal() == proto::GOAL_RUN) return steer(state, job);
    return assign(state, job, last.goal(), last.reason(), last.cuts_window());
  }
  const std::string reason = fmt::format("preempted for job {}: {}", decision.for_job, decision.reason);
  if (passes_ramp(state, job, proto::GOAL_YIELD, decision.at_once)) {
    assign(state, job, proto::GOAL_YIELD, reason);
  } else {
    job.mutable_holding()->set_yield_reason(reason);
  }
}

void reclassify(State& state, Job& job, const Decision& decision) {
  proto::Holding& holding = *job.mutable_holding();
  if (is_charging(holding) == decision.allocated) return;
  holding.add_charge_toggles_s(std::max(0.0, state.now.count() - holding.acquired_at()));
  state.touch(job);
}

}  // namespace

policy::Time decide(State& state) {
  const policy::Plan plan = state.policy->decide(state.now);
  note_replica_starts(state, plan);
  JobId announced = 0;
  for (const Decision& decision : plan.decisions) {
    Job& job = state.jobs.at(decision.job);
    log::debug("job {}: {}", job.id(), decision.reason);
    switch (decision.kind) {
      case Decision::Kind::kStart:
        start(state, job, decision);
        break;
      case Decision::Kind::kPreempt:
        preempt(state, job, decision);
        if (!job.gang() && std::exchange(announced, decision.for_job) != decision.for_job)
          send_upcoming(state, state.jobs.at(decision.for_job), state.hosts.at(job.host()));
        break;
      case Decision::Kind::kReclassify:
        reclassify(state, job, decision);
        break;
      case Decision::Kind::kStore:
        // See `suspension_of`.
        state.policy->refused(job.id(), policy::kNever, state.now);
        break;
    }
  }
  for (const policy::SpareChange& change : plan.spares) take_spare_change(state, change);
  // A window counts against a cap from the moment that it is granted.
  if (!plan.decisions.empty()) state.funded_until = {};
  state.policy_has_news = false;
  record_levels(state);
  return plan.next;
}

}  // namespace gpurota::leader
