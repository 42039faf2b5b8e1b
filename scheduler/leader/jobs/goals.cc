#include "scheduler/leader/jobs/goals.h"

#include <algorithm>
#include <functional>

#include "base/log.h"
#include "proto/names.h"
#include "scheduler/leader/hosts/drains.h"
#include "scheduler/leader/jobs/arrays.h"
#include "scheduler/leader/jobs/dependencies.h"
#include "scheduler/leader/jobs/former_host.h"
#include "scheduler/leader/jobs/gangs.h"
#include "scheduler/leader/jobs/groups.h"
#include "scheduler/leader/planning/policy_updates.h"
#include "scheduler/leader/planning/ramp.h"
#include "scheduler/leader/records/events.h"
#include "scheduler/leader/records/goodput.h"
#include "scheduler/leader/records/lost_work.h"
#include "scheduler/leader/records/tally.h"
#include "scheduler/leader/views/views.h"

namespace gpurota::leader {
namespace {

using proto::Goal;

bool suspends(Goal goal) {
  return goal == proto::GOAL_PAUSE || goal == proto::GOAL_PARK || goal == proto::GOAL_STORE;
}

/// Calls `answer` for each waiter of the job, and drops those for which it returns true.
template <class Answer>
void answer_waiters(State& state, const Job& job, Answer answer) {
  for (auto [waiter, end] = state.waiters.equal_range(job.id()); waiter != end;) {
    waiter = answer(waiter->second) ? state.waiters.erase(waiter) : std::next(waiter);
  }
}

void pursue(State& state, Job& job, Goal goal, const std::string& reason, bool cuts_window = false) {
  if (!job.settled() && job.assignment().goal() == goal && (!cuts_window || job.assignment().cuts_window()))
    return;
  if (passes_ramp(state, job, goal, cuts_window || job.holding().hurried()))
    assign(state, job, goal, reason, cuts_window);
}

void end_visit(State& state, Job& job) {
  for (const std::string& name : hosts_of(job)) state.hosts.at(name).jobs.erase(job.id());
  job.set_on_host(false);
  job.clear_members();
  job.clear_progress();
  job.clear_notes();
  job.clear_former_gpus();
  job.clear_bound_to_gpus();
}

/// The job's departure if that is due. If it is due later, it will be looked at then.
std::optional<Departure> due_departure(State& state, const Job& job) {
  std::optional<Departure> departure = departure_of(state, job);
  if (!departure || departure->due <= state.now) return departure;
  state.next_drain_look = std::min(state.next_drain_look, departure->due);
  return std::nullopt;
}

void drop_checkpoint(State& state, Job& job, const std::string& why) {
  job.clear_checkpoint_asked();
  answer_waiters(state, job, [&](const Waiter& waiter) {
    if (waiter.goal != proto::GOAL_CHECKPOINT) return false;
    state.refuse(waiter.ticket, fmt::format("job {} {} before it could be saved", job.id(), why));
    return true;
  });
}

}  // namespace

proto::Assignment whole_assignment(State& state, const Job& job, Goal goal) {
  proto::Assignment assignment = job.assignment();
  assignment.set_job(job.id());
  assignment.set_goal(goal);
  assignment.set_ran_s(job.ran_s());
  assignment.set_starts(job.starts());
  assignment.set_recorded_incarnation(job.last_stint().incarnation());
  if (goal == proto::GOAL_FORGET) return assignment;
  *assignment.mutable_spec() = job.spec();
  if (job.holding().hurried()) assignment.mutable_spec()->set_grace_s(0);
  if (goal == proto::GOAL_DISCARD) return assignment;
  assignment.mutable_spec()->MergeFrom(state.ledger.secrets(job.id()));
  add_array_environment(state, job, *assignment.mutable_spec());
  add_replica_environment(state, job, *assignment.mutable_spec());
  return assignment;
}

void send_assignment(State& state, const Job& job) {
  const ConnectionId connection = state.hosts.at(job.host()).connection;
  if (connection == 0) return;
  *state.message_to(connection).mutable_assignment() = whole_assignment(state, job, job.assignment().goal());
}

void assign(State& state, Job& job, Goal goal, const std::string& reason, bool cuts_window) {
  proto::Assignment& assignment = *job.mutable_assignment();
  assignment.set_revision(assignment.revision() + 1);
  assignment.set_goal(goal);
  assignment.set_reason(reason);
  assignment.set_cuts_window(cuts_window);
  job.set_settled(false);
  job.clear_refusal();
  state.touch(job);
  if (job.gang()) return assign_members(state, job);
  send_assignment(state, job);
}

bool is_evacuating(const Job& job) {
  return !job.settled() && job.assignment().goal() == proto::GOAL_EVACUATE;
}

bool has_reached(const Job& job, Goal goal) {
  if (!suspends(goal)) return false;
  if (!job.on_host()) return true;
  if (goal == proto::GOAL_PAUSE && job.state() == proto::STATE_PAUSED) return true;
  if (job.has_holding()) return false;
  return goal == proto::GOAL_STORE ? job.state() == proto::STATE_STORED : is_suspended(job.state());
}

void steer(State& state, Job& job) {
  if (is_whole(job)) return;
  // While an assignment is unsettled, the state that was last reported may be about to change.
  const bool at_rest = job.settled() || !job.on_host();
  const bool nothing_to_unpause = job.asked() == proto::GOAL_RUN && !job.has_holding();
  if (nothing_to_unpause || (at_rest && has_reached(job, job.asked()))) {
    job.clear_asked();
    state.touch(job);
  }
  if (job.on_host() && job.state() == proto::STATE_PARKED && !job.has_holding())
    state.parked.insert(job.id());
  if (job.checkpoint_asked() && job.state() == proto::STATE_STORED && !job.has_holding())
    settle_checkpoint(state, job);
  const std::optional<Departure> departure = due_departure(state, job);
  // Pausing, or ending a pause, frees no GPU, so it must not displace a yield.
  if (departure && job.asked() < proto::GOAL_PARK) {
    pursue(state, job, departure->goal, departure->reason, departure->cuts_window);
  } else if (job.holding().yielding() && job.asked() < proto::GOAL_PARK) {
    const std::string& reason = job.holding().yield_reason();
    if (!is_evacuating(job)) pursue(state, job, proto::GOAL_YIELD, reason.empty() ? "preempted" : reason);
  } else if (job.asked() != proto::GOAL_UNKNOWN) {
    pursue(state, job, job.asked(), job.asked_reason());
  } else if (job.checkpoint_asked() && job.settled()) {
    // It overtakes nothing and anything overtakes it, after which it is asked for again.
    assign(state, job, proto::GOAL_CHECKPOINT, "a checkpoint was asked for");
  }
  if (job.asked() != proto::GOAL_UNKNOWN) return;
  answer_waiters(state, job, [&](const Waiter& waiter) {
    if (!has_reached(job, waiter.goal)) return false;
    *state.answer(waiter.ticket).mutable_job() = full_view(state, job);
    return true;
  });
}

void refuse_waiters(State& state, const Job& job, const std::string& why) {
  answer_waiters(state, job, [&](const Waiter& waiter) {
    if (waiter.goal == proto::GOAL_UNKNOWN || waiter.goal == proto::GOAL_CHECKPOINT) return false;
    if (waiter.goal != job.assignment().goal() && has_reached(job, waiter.goal)) return false;
    state.refuse(waiter.ticket, why);
    return true;
  });
}

void settle_checkpoint(State& state, Job& job) {
  if (job.state() == proto::STATE_PENDING) return drop_checkpoint(state, job, "lost its processes");
  job.clear_checkpoint_asked();
  const bool is_stored = job.state() == proto::STATE_STORED && !job.has_holding();
  answer_waiters(state, job, [&](const Waiter& waiter) {
    if (waiter.goal != proto::GOAL_CHECKPOINT) return false;
    if (job.has_refusal() && job.assignment().goal() == proto::GOAL_CHECKPOINT) {
      state.refuse(waiter.ticket, job.refusal().message());
    } else if (is_stored || waiter.after_revision < job.assignment().revision()) {
      *state.answer(waiter.ticket).mutable_job() = full_view(state, job);
    } else {
      job.set_checkpoint_asked(true);
      return false;
    }
    return true;
  });
}

void leave_host(State& state, Job& job) {
  drop_checkpoint(state, job, proto::has_ended(job.state()) ? "ended" : "lost its processes");
  release_former_host(state, job);
  job.clear_images();
  assign(state, job, proto::GOAL_FORGET, "");
  end_visit(state, job);
}

void discard(State& state, Job& job) {
  assign(state, job, proto::GOAL_DISCARD, "");
  detach(state, job);
}

void detach(State& state, Job& job) {
  drop_checkpoint(state, job, "left its host");
  auto& images = *job.mutable_images();
  images.erase(std::remove_if(images.begin(), images.end(), std::not_fn(is_shared)), images.end());
  for (proto::ImageInfo& image : images) image.clear_local();
  count_loss_with_host(state, job);
  end_visit(state, job);
}

void cancel_job(State& state, Job& job, const std::string& reason) {
  if (!job.cancelled()) job.set_asked_reason(reason);
  job.set_cancelled(true);
  if (is_whole(job)) {
    // `tend_groups` does the rest.
    state.touch(job);
    return tell_hold(state, job);
  }
  if (!job.on_host()) {
    job.set_reason(job.asked_reason());
    return end_job(state, job, proto::STATE_CANCELLED, proto::kExitCancelled);
  }
  job.set_asked(proto::GOAL_CANCEL);
  state.touch(job);
  tell_hold(state, job);
  steer(state, job);
}

void end_job(State& state, Job& job, proto::JobState end, std::optional<int> exit_code) {
  const JobId id = job.id();
  log::debug("job {} has ended: {}", id, proto::name_of(end));
  job.set_state(end);
  if (exit_code) job.set_exit_code(*exit_code);
  if (job.ended() == 0) job.set_ended(state.wall);
  count_end(state, job);
  if (state.tally != nullptr && !is_whole(job)) state.tally->job_ended(end);
  job.clear_holding();
  job.clear_hold();
  announce_changes(state, job);
  note_end(state, id, job.awaited());
  job.clear_awaited();
  if (job.on_host()) leave_host(state, job);
  release_former_host(state, job);
  job.clear_images();
  state.ledger.put_job(job);
  note_replica_end(state, job);
  note_member_end(state, job);
  state.policy->remove_job(id, state.now);
  state.policy_has_news = true;
  answer_waiters(state, job, [&](const Waiter& waiter) {
    if (suspends(waiter.goal)) {
      state.refuse(waiter.ticket,
                   fmt::format("job {} ended ({}) before it could be suspended", id, proto::name_of(end)));
    } else {
      *state.answer(waiter.ticket).mutable_job() = full_view(state, job);
    }
    return true;
  });
  state.jobs.erase(id);
}

}  // namespace gpurota::leader
