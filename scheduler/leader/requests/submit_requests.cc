// New jobs, arrays and job files.
#include <utility>

#include "proto/names.h"
#include "scheduler/leader/admission/admission.h"
#include "scheduler/leader/admission/array_admission.h"
#include "scheduler/leader/admission/group_admission.h"
#include "scheduler/leader/jobs/dependencies.h"
#include "scheduler/leader/planning/policy_terms.h"
#include "scheduler/leader/planning/policy_updates.h"
#include "scheduler/leader/records/events.h"
#include "scheduler/leader/requests/requests.h"
#include "scheduler/leader/views/views.h"

namespace gpurota::leader {
namespace {

const Job& record_new_job(State& state, Job admitted, std::string_view token) {
  const proto::JobSpec secrets = take_secrets(*admitted.mutable_spec());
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
  if (is_adopted(job) || job.gang()) tell_suspension(state, job);
  if (is_deferred(job)) tell_hold(state, job);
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

}  // namespace gpurota::leader
