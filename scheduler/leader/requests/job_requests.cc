// What is asked of a job or an array that exists.
#include <algorithm>

#include "proto/names.h"
#include "proto/replicas.h"
#include "scheduler/leader/jobs/arrays.h"
#include "scheduler/leader/jobs/destinations.h"
#include "scheduler/leader/jobs/former_host.h"
#include "scheduler/leader/jobs/goals.h"
#include "scheduler/leader/jobs/groups.h"
#include "scheduler/leader/jobs/idleness.h"
#include "scheduler/leader/planning/policy_updates.h"
#include "scheduler/leader/requests/requests.h"
#include "scheduler/leader/views/views.h"

namespace gpurota::leader {
namespace {

Result<> check_owner(const proto::User& caller, JobId id, const proto::User& owner) {
  if (caller.is_operator() || caller.uid() == owner.uid()) return {};
  return fail("job {} belongs to {}; only its owner or an operator may act on it", id, user_name(owner));
}

/// The job in memory if it has not ended, and else null.
Result<Job*> job_to_act_on(State& state, const proto::User& caller, JobId id) {
  TRY(check_owner(caller, id, TRY(find_job(state, id)).spec().owner()));
  const auto live = state.jobs.find(id);
  return live == state.jobs.end() ? nullptr : &live->second;
}

Result<Job*> live_job_to_act_on(State& state, const proto::User& caller, JobId id) {
  Job* job = TRY(job_to_act_on(state, caller, id));
  if (job == nullptr) {
    return fail("job {} has already ended ({})", id, proto::name_of(TRY(find_job(state, id)).state()));
  }
  if (job->cancelled()) return fail("job {} is being cancelled", id);
  return job;
}

/// Those that a suspension or its end reaches: a job and its replicas, or an array's members.
Result<std::vector<Job*>> jobs_to_act_on(State& state, const proto::User& caller, JobId id) {
  std::vector<Job*> jobs;
  if (const auto array = find_array(state, id)) {
    TRY(check_owner(caller, id, array->spec().owner()));
    if (array->ended() != 0) return fail("job {} has already ended ({})", id, proto::name_of(array->end()));
    jobs = live_members(state, *array);
  } else {
    Job* job = TRY(live_job_to_act_on(state, caller, id));
    jobs = live_replicas(state, *job);
    jobs.push_back(job);
  }
  std::erase_if(jobs, [](const Job* job) { return job->cancelled(); });
  if (jobs.empty()) return fail("job {} is being cancelled", id);
  return jobs;
}

void resume_job(State& state, const proto::User& caller, Job& job) {
  refuse_waiters(state, job, fmt::format("job {} was resumed before it could be suspended", job.id()));
  if (job.asked() != proto::GOAL_UNKNOWN || job.state() == proto::STATE_PAUSED) {
    job.set_asked(proto::GOAL_RUN);
    job.set_asked_reason("resumed by " + user_name(caller));
  }
  wake(job);
  job.clear_hold();
  job.clear_failures();
  job.clear_out_of_retries();
  job.clear_retry_at();
  job.clear_mismatches();
  if (!job.has_holding() && portable_image(job) != nullptr) tell_suspension(state, job);
  state.touch(job);
  tell_hold(state, job);
  steer(state, job);
}

}  // namespace

Result<> wait(State& state, Ticket ticket, JobId id) {
  if (!state.jobs.contains(id) && !state.arrays->live.contains(id)) return show(state, ticket, id);
  state.waiters.emplace(id, Waiter{ticket});
  return {};
}

Result<> cancel(State& state, Ticket ticket, const proto::User& caller, JobId id) {
  if (const auto array = find_array(state, id)) {
    TRY(check_owner(caller, id, array->spec().owner()));
    if (array->ended() != 0) return show(state, ticket, id);
    state.waiters.emplace(id, Waiter{ticket, proto::GOAL_CANCEL});
    cancel_array(state, id, "cancelled by " + user_name(caller));
    return {};
  }
  Job* job = TRY(job_to_act_on(state, caller, id));
  if (job == nullptr) return show(state, ticket, id);
  state.waiters.emplace(id, Waiter{ticket, proto::GOAL_CANCEL});
  cancel_job(state, *job, "cancelled by " + user_name(caller));
  return {};
}

Result<> suspend(State& state, Ticket ticket, const proto::User& caller, const proto::Suspend& request) {
  if (request.to() != proto::STATE_PAUSED && !is_suspended(request.to())) {
    return fail("a job can be suspended only to paused, parked or stored");
  }
  const proto::Goal goal = request.to() == proto::STATE_PAUSED   ? proto::GOAL_PAUSE
                           : request.to() == proto::STATE_PARKED ? proto::GOAL_PARK
                                                                 : proto::GOAL_STORE;
  const std::vector<Job*> jobs = TRY(jobs_to_act_on(state, caller, request.job()));
  if (const Job& job = *jobs.back(); awaits_others(state, job)) {
    return fail("{} starts only with the other replicas; suspend all of job {}",
                proto::name_of(job.spec().replica()), job.spec().replica().job());
  }
  if (std::any_of(jobs.begin(), jobs.end(),
                  [](const Job* one) { return one->gang() && one->has_holding(); })) {
    return fail(
        "job {} spans hosts, so it cannot be suspended intact; cancel it, and submit it again to go on from "
        "its own checkpoints",
        request.job());
  }
  state.waiters.emplace(request.job(), Waiter{ticket, goal});
  for (Job* one : jobs) {
    one->set_asked(std::max(one->asked(), goal));
    one->set_asked_reason("suspended by " + user_name(caller));
    one->set_hold(one->asked_reason());
    state.touch(*one);
    tell_hold(state, *one);
    steer(state, *one);
  }
  return {};
}

Result<> resume(State& state, Ticket ticket, const proto::User& caller, JobId id) {
  const std::vector<Job*> jobs = TRY(jobs_to_act_on(state, caller, id));
  for (Job* one : jobs) resume_job(state, caller, *one);
  return show(state, ticket, id);
}

Result<> checkpoint(State& state, Ticket ticket, const proto::User& caller, JobId id) {
  Job& job = *TRY(live_job_to_act_on(state, caller, id));
  if (is_whole(job))
    return fail("job {} has replicas, which are saved one by one; `gpurota show {}` names them", id, id);
  if (is_adopted(job)) return fail("job {} cannot be saved: it was not started by gpurota", id);
  if (job.gang()) return fail("job {} cannot be saved: it spans hosts, and keeps its own checkpoints", id);
  if (!job.has_holding() && job.state() == proto::STATE_STORED) return show(state, ticket, id);
  if (!job.on_host()) return fail("job {} is waiting to start, so it has nothing to save", id);
  // One that is under way may already be older than this request, so another follows it.
  job.set_checkpoint_asked(true);
  state.touch(job);
  state.waiters.emplace(id, Waiter{ticket, proto::GOAL_CHECKPOINT, job.assignment().revision()});
  steer(state, job);
  return {};
}

Result<> drop_image(State& state, Ticket ticket, const proto::User& caller, const proto::DropImage& request) {
  Job& job = *TRY(live_job_to_act_on(state, caller, request.job()));
  const uint64_t number = request.number();
  const bool is_newest = !job.images().empty() && job.images(0).number() == number;
  if (!is_newest && number != 0 && number == job.assignment().dropped_image())
    return show(state, ticket, job.id());
  if (job.state() != proto::STATE_STORED || job.has_holding())
    return fail("job {} is {}; only a stored job that waits can drop an image", job.id(),
                job.state() == proto::STATE_STORED ? "being restored" : proto::name_of(job.state()));
  if (!is_newest)
    return fail("{0} is not the newest image of job {1}; see `gpurota images list {1}`", number, job.id());
  if (job.images_size() < 2)
    return fail("image {} is all that job {} has; cancel the job if it is of no use", number, job.id());
  const std::string reason = fmt::format("image {} was dropped by {}", number, user_name(caller));
  job.mutable_assignment()->set_dropped_image(number);
  job.set_hold(reason);
  release_former_host(state, job);
  state.touch(job);
  tell_hold(state, job);
  if (!job.on_host()) {
    job.mutable_images()->erase(job.images().begin());
    job.set_reason(reason);
    tell_suspension(state, job);
    return show(state, ticket, job.id());
  }
  job.set_asked(proto::GOAL_STORE);
  job.set_asked_reason(reason);
  state.waiters.emplace(job.id(), Waiter{ticket, proto::GOAL_STORE});
  assign(state, job, proto::GOAL_STORE, reason);
  return {};
}

}  // namespace gpurota::leader
