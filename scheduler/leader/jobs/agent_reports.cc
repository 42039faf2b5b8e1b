#include "scheduler/leader/jobs/agent_reports.h"

#include <algorithm>
#include <chrono>

#include "base/log.h"
#include "proto/names.h"
#include "proto/spare_copy.h"
#include "scheduler/leader/hosts/closures.h"
#include "scheduler/leader/jobs/destinations.h"
#include "scheduler/leader/jobs/former_host.h"
#include "scheduler/leader/jobs/gangs.h"
#include "scheduler/leader/jobs/goals.h"
#include "scheduler/leader/jobs/idleness.h"
#include "scheduler/leader/jobs/retries.h"
#include "scheduler/leader/jobs/stints.h"
#include "scheduler/leader/planning/policy_terms.h"
#include "scheduler/leader/planning/policy_updates.h"
#include "scheduler/leader/planning/spares.h"

namespace gpurota::leader {
namespace {

using proto::JobReport;
using proto::Stint;

/// A fault after this much running is no sign of a loop.
constexpr Seconds kHealthyRun{600};
/// A host that is fenced while it is connected gets this long to kill its copies before the jobs go on.
constexpr Seconds kTimeToDiscard{5};
constexpr Seconds kYieldRetry{5};
constexpr Seconds kHopelessYieldRetry{60};

/// `failed` says that its host has given the job up.
void judge_stint(State& state, Job& job, bool failed) {
  if (!stint_is_recorded(job)) {
    // Under any other goal, the start was overtaken.
    if (job.assignment().goal() != proto::GOAL_RUN) return;
    if (job.has_refusal()) return back_off(state, job, job.refusal().message());
    return back_off(state, job, "its start failed" + (job.reason().empty() ? "" : ": " + job.reason()));
  }
  const Stint& stint = job.last_stint();
  const bool faulted = failed || stint.ended_by() == proto::ENDED_BY_FAULT;
  if (!faulted || duration(stint.ran_s()) >= kHealthyRun) job.clear_failures();
  if (faulted) back_off(state, job, failed ? job.reason() : stint.reason());
}

/// The policy has charged the job until now, and the ledger only for as long as its host says.
void check_policy_charge(State& state, const Job& job) {
  if (job.holding().charge_toggles_s().empty()) return;
  const Seconds held = stint_is_recorded(job) ? duration(job.last_stint().held_s()) : Seconds(0);
  if (std::chrono::abs(state.now - Seconds(job.holding().acquired_at()) - held) > kLate) {
    state.policy_is_off = true;
  }
}

void release(State& state, Job& job, bool failed = false) {
  check_policy_charge(state, job);
  judge_stint(state, job, failed);
  note_lost_host(state, job);
  job.clear_holding();
  state.touch(job);
  tell_switching_cost(state, job);
  state.policy->released(job.id(), state.now, suspension_of(state, job));
  tell_hold(state, job);
}

/// For an evacuation too, which stands in for any yield.
void settle_yield(State& state, Job& job) {
  if (job.has_holding()) job.mutable_holding()->clear_yielding();
  if (job.has_holding() && job.has_refusal()) job.mutable_holding()->clear_hurried();
  if (!job.has_refusal() && job.assignment().goal() == proto::GOAL_YIELD) return;
  Seconds delay = duration(job.refusal().retry_after_s());
  if (delay == Seconds(0)) delay = job.refusal().needs_owner() ? kHopelessYieldRetry : kYieldRetry;
  job.set_leave_retry_at((state.now + delay).count());
  if (!job.has_refusal()) return;
  log::info("{}", job.refusal().message());
  state.policy->refused(job.id(), state.now + delay, state.now);
}

void settle(State& state, Job& job, const JobReport& report) {
  job.set_settled(true);
  if (report.has_refusal()) *job.mutable_refusal() = report.refusal();
  state.touch(job);
  const proto::Goal goal = job.assignment().goal();
  if (goal == proto::GOAL_YIELD || goal == proto::GOAL_EVACUATE) settle_yield(state, job);
  if (goal != job.asked()) return;
  job.clear_asked();
  if (!job.has_refusal() || job.state() != proto::STATE_RUNNING) return;
  job.clear_hold();
  tell_hold(state, job);
}

bool same_images(const Job& job, const JobReport& report) {
  return std::equal(
      job.images().begin(), job.images().end(), report.images().begin(), report.images().end(),
      [](const auto& a, const auto& b) { return a.SerializeAsString() == b.SerializeAsString(); });
}

void take_standing(State& state, Job& job, const JobReport& report) {
  // A job has ended only once its GPUs are free, so that whoever waits for it sees its whole last stint.
  const proto::JobState standing = proto::has_ended(report.state()) ? job.state() : report.state();
  const bool moved = standing != job.state() || report.bound_to_gpus() != job.bound_to_gpus();
  // A shared image is of use only with its digest, which must outlive both this leader and that host.
  const bool new_images = !same_images(job, report);
  if (moved || new_images || report.starts() > job.starts()) state.touch(job);
  if (new_images) *job.mutable_images() = report.images();
  *job.mutable_notes() = report.notes();
  job.clear_progress();
  if (report.has_progress()) *job.mutable_progress() = report.progress();
  job.set_state(standing);
  job.set_reason(report.reason());
  take_idleness(state, job, report);
  job.set_ran_s(std::max(job.ran_s(), duration(report.ran_s()).count()));
  job.set_starts(std::max(job.starts(), report.starts()));
  const bool new_obstacles = report.obstacles_size() != job.obstacles_size();
  *job.mutable_obstacles() = report.obstacles();
  *job.mutable_former_gpus() = report.former_gpus();
  job.set_bound_to_gpus(report.bound_to_gpus());
  if ((moved || new_obstacles) && job.has_holding()) tell_mobility(state, job);
  if ((moved || new_images) && !job.has_holding()) tell_suspension(state, job);
}

std::optional<int> exit_code_of(const Job& job, const JobReport& report) {
  if (report.state() == proto::STATE_CANCELLED) return proto::kExitCancelled;
  if (report.state() == proto::STATE_TIMEOUT) return proto::kExitTimeLimit;
  if (report.has_exit_code()) return report.exit_code();
  if (report.state() != proto::STATE_COMPLETED) return proto::kExitOwnFailure;
  return is_adopted(job) ? std::nullopt : std::optional(0);
}

void finish(State& state, Job& job, const JobReport& report) {
  check_policy_charge(state, job);
  if (job.has_holding() && stint_is_recorded(job)) job.set_ended(job.last_stint().released());
  end_job(state, job, report.state(), exit_code_of(job, report));
}

/// The job has nothing left on its host, so it may start anywhere.
void requeue(State& state, Job& job) {
  leave_host(state, job);
  if (job.cancelled()) return cancel_job(state, job, job.asked_reason());
  if (give_up(state, job)) return;
  if (is_adopted(job) && job.has_last_stint()) {
    job.set_reason(fmt::format("{}; an adopted process cannot be started again", job.reason()));
    return end_job(state, job, proto::STATE_FAILED, proto::kExitOwnFailure);
  }
  steer(state, job);
}

/// Once a job that no host has a record of has changed.
void requeue_unhoused(State& state, Job& job) {
  tell_suspension(state, job);
  tell_hold(state, job);
  if (job.cancelled()) return cancel_job(state, job, job.asked_reason());
  if (!give_up(state, job)) steer(state, job);
}

void retry(State& state, Job& job) {
  job.set_state(proto::STATE_PENDING);
  if (job.has_holding()) {
    release(state, job, true);
  } else {
    back_off(state, job, job.reason());
  }
  leave_host(state, job);
  requeue_unhoused(state, job);
}

/// The host could not fetch the image. That is no fault of the host's, so it may be tried again.
void turn_back(State& state, Job& job, const proto::Refusal& refusal) {
  job.set_reason(refusal.message());
  discard(state, job);
  back_off(state, job, refusal.message());
  return_to_former_host(state, job, true);
  release(state, job);
  requeue_unhoused(state, job);
}

/// The job's image stays as it is in the shared tier, for the other hosts to try.
void turn_away(State& state, Job& job, const proto::Refusal& refusal) {
  if (proto::tells_of_damage(refusal) && proto::has_spare_copy(job.assignment(), job.images(0).number()))
    return turn_back(state, job, refusal);
  log::info("{}", refusal.message());
  proto::Mismatch& mismatch = *job.add_mismatches();
  mismatch.set_host(job.host());
  mismatch.set_message(refusal.message());
  job.set_reason(refusal.message());
  discard(state, job);
  const bool may_go_elsewhere = job.spec().host().empty() && has_other_host(state, job);
  if (!may_go_elsewhere) hold_for_owner(job, refusal.message());
  return_to_former_host(state, job, false);
  release(state, job);
  requeue_unhoused(state, job);
}

void take_job_report(State& state, Job& job, const JobReport& report);

/// The host has no record of the job any more, or is taken to have none.
void lose(State& state, Job& job, const Host& host, const std::string& cause) {
  log::warn("job {}: {}", job.id(), cause);
  if (job.gang()) {
    lose_member(state, job, host, cause);
    return take_job_report(state, job, gang_report(job));
  }
  release_former_host(state, job);
  if (!keeps_shared_images(state, job)) job.clear_images();
  // It may have run without the leader hearing of it.
  for (proto::ImageInfo& image : *job.mutable_images())
    image.set_current(image.current() && !job.has_holding());
  const bool goes_on = std::any_of(job.images().begin(), job.images().end(), is_shared);
  const bool fails = !goes_on && (is_adopted(job) || job.spec().on_preempt() == proto::ON_PREEMPT_CANCEL) &&
                     (job.has_last_stint() || job.holding().has_stint()) && !job.cancelled() &&
                     !may_retry(job);
  job.set_state(goes_on ? proto::STATE_STORED : proto::STATE_PENDING);
  job.set_reason(cause + (goes_on ? "; it goes on from its last shared image"
                          : fails ? ""
                                  : "; it starts again"));
  abandon_stint(state, job, job.reason());
  if (job.has_holding()) release(state, job);
  if (goes_on || is_fenced(host)) {
    discard(state, job);
  } else {
    leave_host(state, job);
  }
  if (!fails) return requeue_unhoused(state, job);
  if (is_adopted(job)) job.set_reason(cause + "; an adopted process cannot be started again");
  end_job(state, job, proto::STATE_FAILED, proto::kExitOwnFailure);
}

/// The host has a record that it should have dropped: it was fenced, or the assignment that said so was lost.
void dismiss(State& state, const Host& host, const JobReport& report) {
  const auto live = state.jobs.find(report.job());
  const std::optional<Job> job = live != state.jobs.end() ? live->second : state.ledger.job(report.job());
  if (!job) return log::warn("{} reports job {}, but was not given it", host.info.name(), report.job());
  if (is_kept_on(*job, host, report)) return;
  // Forgetting a job deletes its shared images, which a job that lives on elsewhere may need.
  const bool is_spent = report.state() == proto::STATE_PENDING || proto::has_ended(report.state());
  const bool forgets =
      is_spent && !report.holds_gpus() && (host.info.tier().empty() || proto::has_ended(job->state()));
  proto::Assignment assignment =
      whole_assignment(state, *job, forgets ? proto::GOAL_FORGET : proto::GOAL_DISCARD);
  // A restored ledger may be behind the host.
  assignment.set_revision(std::max(assignment.revision(), report.settled_revision() + 1));
  if (report.visit() == 0 && host.info.tier().empty() && !forgets) {
    // The agent may be of the first release, which cannot discard.
    assignment.set_goal(proto::GOAL_CANCEL);
    assignment.mutable_spec()->set_grace_s(0);
  }
  assignment.set_visit(report.visit());
  assignment.set_recorded_incarnation(std::max(assignment.recorded_incarnation(), report.incarnation()));
  assignment.set_reason("it has gone on elsewhere");
  assignment.clear_images();
  assignment.clear_rank();
  *state.message_to(host.connection).mutable_assignment() = std::move(assignment);
}

/// It was on its way when the job left that host, to which the job has since been sent again.
bool is_of_earlier_visit(const Job& job, const JobReport& report) {
  const uint64_t visit = job.assignment().visit();
  // An agent of the first release names no visit.
  return report.visit() != 0 ? report.visit() < visit
                             : report.incarnation() != 0 && report.incarnation() < visit;
}

/// It has been stored again, perhaps before it could run, so the images that it set out with are out of date.
bool has_later_image(const Job& job, const google::protobuf::RepeatedPtrField<proto::ImageInfo>& images) {
  const auto& sent = job.assignment().images();
  return !images.empty() && !sent.empty() && images[0].number() > sent[0].number();
}

void take_job_report(State& state, Job& job, const JobReport& report) {
  const bool settles = !job.settled() && report.settled_revision() >= job.assignment().revision();
  if (settles && report.refusal().wrong_host() && !report.holds_gpus() && job.has_holding() &&
      job.assignment().goal() == proto::GOAL_RUN && portable_image(job) != nullptr)
    return turn_away(state, job, report.refusal());
  take_stints(state, job, report);
  if (!is_arriving(job) || has_later_image(job, report.images())) release_former_host(state, job);
  take_standing(state, job, report);

  const bool answers_owner = settles && job.assignment().goal() == job.asked();
  if (settles) settle(state, job, report);

  if (!report.holds_gpus()) {
    const bool ended = proto::has_ended(report.state());
    // Until the agent has settled or has ended this stint, it may simply not have seen the grant yet.
    const bool frees = job.has_holding() && (ended || job.settled() || stint_is_recorded(job));
    if (frees) abandon_stint(state, job, "its host did not report the stint's end");
    if (report.state() == proto::STATE_FAILED && may_retry(job)) return retry(state, job);
    if (ended) return finish(state, job, report);
    if (frees) release(state, job);
  }
  if (settles && job.assignment().goal() == proto::GOAL_CHECKPOINT && !proto::has_ended(report.state()))
    settle_checkpoint(state, job);
  if (answers_owner && job.has_refusal()) {
    const std::string held =
        is_held(job) ? fmt::format("; it is held until `gpurota resume {}`", job.id()) : "";
    refuse_waiters(state, job, job.refusal().message() + held);
  }
  if (job.state() == proto::STATE_PENDING && !job.has_holding()) return requeue(state, job);
  steer(state, job);
}

/// Whether the host must have a record of the job, since it has spoken of it.
bool was_there(const Job& job, const Host& host) {
  if (job.gang()) return member_on(job, host)->has_report();
  return job.settled() || job.holding().has_stint() || has_later_image(job, job.images()) ||
         (job.state() != proto::STATE_PENDING && !is_arriving(job));
}

}  // namespace

void take_report(State& state, Host& host, const JobReport& report) {
  if (!host.jobs.contains(report.job())) return dismiss(state, host, report);
  Job& job = state.jobs.at(report.job());
  if (job.gang() && member_on(job, host)->lost()) return dismiss(state, host, report);
  if (is_of_earlier_visit(job, report)) return;
  if (!job.gang()) return take_job_report(state, job, report);
  take_member_report(state, job, host, report);
  take_job_report(state, job, gang_report(job));
}

void take_all_reports(State& state, Host& host, const proto::Hello& hello) {
  std::map<JobId, uint64_t> revisions;
  for (const JobId id : host.jobs) revisions[id] = state.jobs.at(id).assignment().revision();
  // What should not be there goes before the host is asked for anything else.
  for (const JobReport& report : hello.jobs()) {
    if (!revisions.contains(report.job())) dismiss(state, host, report);
  }
  std::set<JobId> reported;
  for (const JobReport& report : hello.jobs()) {
    if (!revisions.contains(report.job())) continue;
    if (host.jobs.contains(report.job()) && !is_of_earlier_visit(state.jobs.at(report.job()), report))
      reported.insert(report.job());
    take_report(state, host, report);
  }
  for (const auto& [id, revision] : revisions) {
    if (!host.jobs.contains(id)) continue;
    Job& job = state.jobs.at(id);
    if (!reported.contains(id) && was_there(job, host)) {
      lose(state, job, host, fmt::format("{} has lost its record of the job", host.info.name()));
    } else if (job.gang()) {
      remind_member(state, job, host);
    } else if (!job.settled() && job.assignment().revision() == revision) {
      send_assignment(state, job);
    }
  }
}

void write_off_jobs(State& state, Host& host, const std::string& cause) {
  for (const JobId id : std::set(host.jobs)) {
    lose(state, state.jobs.at(id), host, cause);
    const auto job = state.jobs.find(id);
    if (host.connection == 0 || job == state.jobs.end()) continue;
    job->second.set_failure(cause);
    job->second.set_retry_at(std::max(job->second.retry_at(), (state.now + kTimeToDiscard).count()));
    tell_hold(state, job->second);
  }
}

}  // namespace gpurota::leader
