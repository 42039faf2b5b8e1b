#include <algorithm>

#include "base/text.h"
#include "proto/names.h"
#include "proto/replicas.h"
#include "scheduler/budgets/names.h"
#include "scheduler/leader/admission/admission.h"
#include "scheduler/leader/admission/array_admission.h"
#include "scheduler/leader/admission/group_admission.h"
#include "scheduler/leader/hosts/drains.h"
#include "scheduler/leader/jobs/dependencies.h"
#include "scheduler/leader/jobs/destinations.h"
#include "scheduler/leader/jobs/former_host.h"
#include "scheduler/leader/jobs/goals.h"
#include "scheduler/leader/jobs/groups.h"
#include "scheduler/leader/jobs/idleness.h"
#include "scheduler/leader/ledger/rewind.h"
#include "scheduler/leader/planning/planning.h"
#include "scheduler/leader/records/events.h"
#include "scheduler/leader/requests/requests.h"
#include "scheduler/leader/views/array_views.h"
#include "scheduler/leader/views/group_views.h"
#include "scheduler/leader/views/views.h"

namespace gpurota::leader {
namespace {

/// A page of history reads no more jobs than this, so that a filter cannot stall the leader.
constexpr uint64_t kHistoryPage = 500;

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

const Job& record_new_job(State& state, Job admitted, std::string_view token) {
  proto::JobSpec secrets;
  secrets.mutable_environment()->Swap(admitted.mutable_spec()->mutable_environment());
  state.last_job_id = admitted.id();
  Job& job = state.jobs[state.last_job_id] = std::move(admitted);
  announce_submission(state, job);
  state.ledger.add_job(job, secrets, token);
  add_dependent(state, job.id(), job.awaited());
  state.policy_has_news = true;
  return job;
}

void add_to_policy(State& state, const Job& job) {
  state.policy->add_job(policy_spec(state, job), state.now);
  if (is_adopted(job) || job.gang())
    state.policy->set_suspension(job.id(), suspension_of(state, job), state.now);
  if (is_deferred(job)) tell_hold(state, job);
}

Result<proto::JobView> view_of(State& state, JobId id) {
  if (const auto array = find_array(state, id)) return array_view(state, *array);
  return full_view(state, TRY(find_job(state, id)));
}

Result<JobIds> awaited_for(State& state, const proto::JobSpec& spec, std::vector<std::string>& notes) {
  const Awaited awaited = TRY(look_up_dependencies(state, spec.after()));
  if (!awaited.doom.empty()) notes.push_back("it is cancelled at once: " + awaited.doom);
  return awaited.ids;
}

Result<> answer_submitted(State& state, Ticket ticket, JobId id, const std::vector<std::string>& notes) {
  const proto::JobView job = TRY(view_of(state, id));
  proto::Submitted& submitted = *state.answer(ticket).mutable_submitted();
  *submitted.mutable_job() = job;
  if (job.spec().min_runtime_s() == 0) {
    submitted.add_notes(fmt::format(
        "job {} is unallocated: it is free, and can be preempted at any moment; --min-runtime protects it",
        job.id()));
  } else if (!job.allocated() && !proto::has_ended(job.state())) {
    submitted.add_notes(fmt::format(
        "job {} is unallocated for now: account '{}' has no share or is at a cap; see `gpurota share`",
        job.id(), job.spec().account()));
  }
  for (const std::string& note : notes) submitted.add_notes(note);
  return {};
}

/// The first member carries the token.
Result<> submit_array(State& state, Ticket ticket, const proto::User& caller, const proto::Submit& request) {
  AdmittedArray admitted = TRY(admit_array(state, caller, request));
  const JobId id = admitted.array.id();
  const JobIds awaited = TRY(awaited_for(state, admitted.array.spec(), admitted.notes));
  *admitted.array.mutable_awaited() = awaited;
  add_array(state, std::move(admitted.array));
  add_dependent(state, id, awaited);
  std::string_view token = request.token();
  for (Job& member : admitted.members)
    add_to_policy(state, record_new_job(state, std::move(member), std::exchange(token, {})));
  announce_array(state, TRY(view_of(state, id)));
  return answer_submitted(state, ticket, id, admitted.notes);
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
  if (!job.has_holding() && portable_image(job) != nullptr)
    state.policy->set_suspension(job.id(), suspension_of(state, job), state.now);
  state.touch(job);
  tell_hold(state, job);
  steer(state, job);
}

bool matches(const Job& job, const proto::ListHistory& filter) {
  const std::string account = lower_case(job.spec().account());
  const std::string wanted = lower_case(filter.account());
  return (wanted.empty() || account == wanted || is_below(account, wanted)) &&
         (filter.user().empty() || filter.user() == user_name(job.spec().owner())) &&
         job.ended() >= filter.since();
}

proto::Tenant tenant_view(const Job& job, const std::string& gpu) {
  proto::Tenant tenant;
  tenant.set_gpu(gpu);
  tenant.set_job(job.id());
  tenant.set_user(user_name(job.spec().owner()));
  tenant.set_weight(job.spec().weight());
  tenant.set_gpu_memory_bytes(job.spec().gpu_memory_bytes());
  return tenant;
}

proto::EndedJob ended_view(State& state, const Job& job, bool with_stints) {
  proto::EndedJob ended;
  *ended.mutable_job() = with_stints ? full_view(state, job) : listed_view(state, job);
  ended.set_began(job.first_began());
  ended.set_gpu_seconds(job.gpu_seconds());
  ended.set_charged_gpu_seconds(job.charged_gpu_seconds());
  ended.set_suspend_s(job.suspend_cost_s());
  ended.set_resume_s(job.resume_cost_s());
  for (const Job& replica : all_replicas(state, job)) {
    if (ended.began() == 0) ended.set_began(replica.first_began());
    ended.set_gpu_seconds(ended.gpu_seconds() + replica.gpu_seconds());
    ended.set_charged_gpu_seconds(ended.charged_gpu_seconds() + replica.charged_gpu_seconds());
  }
  return ended;
}

}  // namespace

Result<> submit(State& state, Ticket ticket, const proto::User& caller, const proto::Submit& request) {
  if (request.token().size() > kLongestToken) return fail("the request's token is too long");
  if (const auto first = state.ledger.job_by_token(caller.uid(), request.token()))
    return answer_submitted(state, ticket,
                            first->spec().has_array() ? first->spec().array().job() : first->id(), {});
  if (request.has_array()) return submit_array(state, ticket, caller, request);
  Admitted admitted = TRY(admit(state, caller, request.spec()));
  defer(admitted.job, TRY(awaited_for(state, admitted.job.spec(), admitted.notes)));
  const Job& job = record_new_job(state, std::move(admitted.job), request.token());
  add_to_policy(state, job);
  return answer_submitted(state, ticket, job.id(), admitted.notes);
}

Result<> submit_groups(State& state, Ticket ticket, const proto::User& caller,
                       const proto::SubmitGroups& request) {
  if (request.token().size() > kLongestToken) return fail("the request's token is too long");
  if (const auto first = state.ledger.job_by_token(caller.uid(), request.token()))
    return answer_submitted(state, ticket, first->id(), {});
  AdmittedGroups admitted = TRY(admit_groups(state, caller, request));
  defer(admitted.jobs.front(), TRY(awaited_for(state, admitted.jobs.front().spec(), admitted.notes)));
  const Job& whole = record_new_job(state, std::move(admitted.jobs.front()), request.token());
  for (auto next = admitted.jobs.begin() + 1; next != admitted.jobs.end(); ++next) {
    if (is_deferred(whole)) gate(*next);
    const Job& replica = record_new_job(state, std::move(*next), "");
    add_to_policy(state, replica);
    tell_hold(state, replica);
  }
  add_to_policy(state, whole);
  return answer_submitted(state, ticket, whole.id(), admitted.notes);
}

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
    state.policy->set_suspension(job.id(), suspension_of(state, job), state.now);
    return show(state, ticket, job.id());
  }
  job.set_asked(proto::GOAL_STORE);
  job.set_asked_reason(reason);
  state.waiters.emplace(job.id(), Waiter{ticket, proto::GOAL_STORE});
  assign(state, job, proto::GOAL_STORE, reason);
  return {};
}

Result<> list_images(State& state, Ticket ticket, const proto::ListImages& request) {
  if (request.job() != 0) TRY(find_job(state, request.job()));
  proto::ImageList& list = *state.answer(ticket).mutable_images();
  // A sweep deletes the images of each job up to this one that is not listed.
  if (request.job() != 0 || !may_lack_jobs(state)) list.set_last_job(state.last_job_id);
  auto next = request.job() != 0 ? state.jobs.find(request.job()) : state.jobs.upper_bound(request.after());
  for (size_t bytes = 0; next != state.jobs.end(); ++next) {
    const Job& job = next->second;
    list.add_live_jobs(job.id());
    bytes += sizeof(JobId);
    for (const proto::ImageInfo& image : job.images()) {
      proto::ImageView& view = *list.add_images();
      view.set_job(job.id());
      view.set_user(user_name(job.spec().owner()));
      if (job.on_host()) view.set_host(job.host());
      *view.mutable_image() = image;
      bytes += view.ByteSizeLong();
    }
    if (request.job() != 0) break;
    if (bytes < kPageBytes) continue;
    list.set_next(job.id());
    break;
  }
  return {};
}

Result<> show(State& state, Ticket ticket, JobId id) {
  proto::JobView view = TRY(view_of(state, id));
  *state.answer(ticket).mutable_job() = std::move(view);
  return {};
}

Result<> list_jobs(State& state, Ticket ticket, const proto::ListJobs& request) {
  proto::JobList& list = *state.answer(ticket).mutable_jobs();
  auto next = state.jobs.upper_bound(request.after());
  for (size_t bytes = 0; next != state.jobs.end() && bytes < kPageBytes; ++next) {
    if (whole_of(state, next->second) == nullptr)
      bytes += (*list.add_jobs() = listed_view(state, next->second)).ByteSizeLong();
  }
  list.set_more(next != state.jobs.end());
  return {};
}

Result<> list_history(State& state, Ticket ticket, const proto::ListHistory& request) {
  proto::History& history = *state.answer(ticket).mutable_history();
  const std::vector<Job> jobs = state.ledger.ended_jobs(request.after(), kHistoryPage);
  if (jobs.size() == kHistoryPage) history.set_next(jobs.back().id());
  size_t bytes = 0;
  for (const Job& job : jobs) {
    if (!matches(job, request)) continue;
    if (job.spec().has_replica() && find_job(state, job.spec().replica().job())) continue;
    bytes += (*history.add_jobs() = ended_view(state, job, request.with_stints())).ByteSizeLong();
    if (bytes < kPageBytes) continue;
    history.set_next(job.id());
    break;
  }
  return {};
}

Result<> list_hosts(State& state, Ticket ticket) {
  proto::HostList& list = *state.answer(ticket).mutable_hosts();
  for (const auto& [name, host] : state.hosts) {
    proto::HostView& view = *list.add_hosts();
    *view.mutable_info() = host.info;
    *view.mutable_status() = host.status;
    view.set_state(host_state(state, host));
    view.set_spare(state.spares.hosts.contains(name));
    for (const proto::ClosureEntry& closure : host.closures.closures())
      *view.add_closures() = closure_view(state, host, closure);
    std::map<std::string_view, JobId> holders;
    for (const JobId id : host.jobs) {
      const Job& job = state.jobs.at(id);
      if (!job.has_holding()) continue;
      for (const std::string& uuid : gpus_on(job, host)) {
        holders.emplace(uuid, id);
        if (job.spec().share_gpu()) *view.add_tenants() = tenant_view(job, uuid);
      }
    }
    for (const proto::Gpu& gpu : host.info.gpus()) view.add_holders(holders[gpu.uuid()]);
  }
  return {};
}

}  // namespace gpurota::leader
