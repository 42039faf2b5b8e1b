#include "scheduler/leader/ledger/rewind.h"

#include <algorithm>
#include <set>

#include "base/log.h"
#include "scheduler/leader/admission/spec_rules.h"
#include "scheduler/leader/connections/access.h"
#include "scheduler/leader/hosts/closures.h"
#include "scheduler/leader/jobs/goals.h"
#include "scheduler/leader/jobs/stints.h"
#include "scheduler/leader/planning/policy_terms.h"
#include "scheduler/leader/planning/policy_updates.h"
#include "scheduler/leader/records/events.h"

namespace gpurota::leader {
namespace {

using proto::Assignment;
using proto::JobReport;

constexpr JobId kIdsSkipped = 1'000'000;
constexpr std::string_view kRestores = "restore";
/// How long hosts have to come back with the jobs that a restored ledger lacks.
constexpr Seconds kTimeToReturn{7 * 86400};
/// Far above any true count, and far below where one would wrap round to a key that the ledger has.
constexpr uint64_t kHighestCount = uint64_t{1} << 40;
constexpr const char* kInDoubt =
    "held until its owner resumes it: the ledger was restored from a backup, and the job may have run since";

/// Whether the host was told something that this ledger never said.
bool is_ahead(const Assignment& theirs, const Job& job, const Host& host) {
  const Assignment& ours = job.assignment();
  if (theirs.incarnation() != ours.incarnation()) return theirs.incarnation() > ours.incarnation();
  if (!host.jobs.contains(job.id())) return false;
  return theirs.revision() > ours.revision() ||
         (theirs.revision() == ours.revision() && theirs.goal() != ours.goal() && !job.gang());
}

/// Whether a leader could have said this. It goes into the ledger, and may be sent on to other hosts.
bool is_plausible(const State& state, const Host& host, const Assignment& theirs) {
  const proto::JobSpec& spec = theirs.spec();
  if (theirs.incarnation() == 0 || std::max(theirs.incarnation(), theirs.revision()) > kHighestCount)
    return false;
  if (state.jobs.contains(theirs.job())) return true;
  return spec.owner().uid() != kNoId && spec.owner().gid() != kNoId && check_command(spec) &&
         check_terms(spec) && (!spec.has_adoption() || spec.host() == host.info.name());
}

Job& add_job(State& state, const Host& host, const Assignment& theirs) {
  Job& job = state.jobs[theirs.job()] = new_job(state, theirs.job());
  *job.mutable_spec() = theirs.spec();
  // No host's word is enough to run something as root on another.
  if (job.spec().owner().uid() == 0) job.mutable_spec()->set_host(host.info.name());
  const proto::JobSpec secrets = take_secrets(*job.mutable_spec());
  state.ledger.add_job(job, secrets, "");
  state.policy->add_job(policy_spec(state, job), state.now);
  return job;
}

/// The job has been given GPUs since the backup. Its report then says what became of that stint.
void take_grant(State& state, Job& job, Host& host, const Assignment& theirs, const JobReport& report) {
  abandon_stint(state, job, "the ledger was restored from a backup, which does not have this stint's end");
  if (job.on_host() && job.host() != host.info.name()) discard(state, job);
  job.clear_awaited();
  job.clear_gated();
  job.set_host(host.info.name());
  job.set_on_host(true);
  host.jobs.insert(job.id());
  for (const proto::Gpu& gpu : host.info.gpus()) {
    if (!theirs.gpus().empty() && gpu.uuid() == theirs.gpus(0)) job.set_gpu_type(type_of(gpu));
  }
  Seconds ago{};
  double ran_before = report.ran_s();
  for (const proto::Stint& stint : report.stints()) {
    if (stint.incarnation() != theirs.incarnation()) continue;
    ago = duration(stint.held_s()) + duration(stint.released() == 0 ? 0 : state.wall - stint.released());
    ran_before -= stint.ran_s();
  }
  job.set_ended_stints_ran_s(std::max(job.ended_stints_ran_s(), duration(ran_before).count()));
  job.clear_holding();
  job.mutable_holding()->set_acquired_at((state.now - ago).count());
  if (theirs.window_s() > 0) job.mutable_holding()->add_charge_toggles_s(0);
}

void take_word(State& state, Job& job, Host& host, const Assignment& theirs, const JobReport& report) {
  log::info("job {}: {} knows more of it than the restored ledger", job.id(), host.info.name());
  if (theirs.incarnation() > job.assignment().incarnation()) take_grant(state, job, host, theirs, report);
  *job.mutable_assignment() = theirs;
  job.mutable_assignment()->clear_spec();
  job.set_settled(false);
  if (theirs.goal() == proto::GOAL_CANCEL) job.set_cancelled(true);
  // What its owner has asked for since the restore is newer still.
  if (job.asked() == proto::GOAL_UNKNOWN) {
    job.set_hold(theirs.reason().starts_with("suspended by ") ? theirs.reason() : "");
  }
  state.touch(job);
  // The policy is right again before it next decides.
  state.policy_is_off = true;
  state.next_rebuild = state.now;
}

/// One member's record does not tell where the others are.
void stop_member(State& state, const Host& host, const Assignment& theirs) {
  log::warn("job {} spans hosts and has started since the backup, so its part on {} is stopped", theirs.job(),
            host.info.name());
  Assignment& order = *state.message_to(host.connection).mutable_assignment() = theirs;
  order.set_revision(theirs.revision() + 1);
  order.set_goal(proto::GOAL_DISCARD);
  order.set_reason("the ledger was restored from a backup");
}

/// Returns false if the report is to be left out.
bool catch_up_on(State& state, Host& host, const Assignment& theirs, const JobReport& report) {
  const auto live = state.jobs.find(theirs.job());
  Job* job = live == state.jobs.end() ? nullptr : &live->second;
  if (job != nullptr && !is_ahead(theirs, *job, host)) return true;
  if (theirs.job() == 0 || theirs.job() > state.ledger.last_skipped_job_id()) return true;
  if (job == nullptr && state.ledger.job(theirs.job())) return true;
  // The job was let go on without this host, and may have done far more since, in fewer stints.
  if (job != nullptr && is_fenced(host) && job->hold() != kInDoubt) return true;
  if (!is_plausible(state, host, theirs)) return true;
  if (theirs.rank().hosts() <= 1 && (job == nullptr || !job->gang())) {
    take_word(state, job != nullptr ? *job : add_job(state, host, theirs), host, theirs, report);
    return true;
  }
  if (job != nullptr && theirs.incarnation() == job->assignment().incarnation()) {
    job->mutable_assignment()->set_revision(theirs.revision());
    state.touch(*job);
    return true;
  }
  stop_member(state, host, theirs);
  return false;
}

}  // namespace

Rewound mark_restored(Ledger& ledger, JobId issued, double wall) {
  proto::ClusterEntry cluster = ledger.cluster();
  // No leader starts more than once a millisecond, so this is also past the epochs of an earlier restore.
  cluster.set_epoch(std::max(cluster.epoch() + 1, static_cast<uint64_t>(wall * 1000)));
  ledger.put_cluster(cluster);
  const JobId last = (std::max(issued, ledger.last_job_id()) / kIdsSkipped + 2) * kIdsSkipped;
  ledger.skip_job_ids(last);
  proto::ClockEntry moment;
  moment.set_wall(wall);
  ledger.put_record(kRestores, "latest", moment);
  announce_restore(ledger, wall);

  Rewound rewound{.age = duration(wall - cluster.clock().wall()), .next_job = last + 1};
  for (Job& job : ledger.live_jobs()) {
    if (job.cancelled()) continue;
    job.clear_asked();
    if (!is_held(job)) job.set_hold(kInDoubt);
    ledger.put_job(job);
    ++rewound.held;
  }
  return rewound;
}

bool may_lack_jobs(State& state) {
  const auto restores = state.ledger.records<proto::ClockEntry>(kRestores);
  return !restores.empty() && Seconds(state.wall - restores.front().second.wall()) < kTimeToReturn;
}

proto::Hello catch_up(State& state, Host& host, const proto::Hello& hello) {
  std::map<JobId, const Assignment*> assignments;
  for (const Assignment& assignment : hello.assignments()) assignments[assignment.job()] = &assignment;
  proto::Hello rest;
  for (const JobReport& report : hello.jobs()) {
    const auto theirs = assignments.find(report.job());
    if (theirs != assignments.end() && !catch_up_on(state, host, *theirs->second, report)) continue;
    *rest.add_jobs() = report;
    if (!host.jobs.contains(report.job())) continue;
    Job& job = state.jobs.at(report.job());
    if (job.hold() != kInDoubt) continue;
    job.clear_hold();
    state.touch(job);
    tell_hold(state, job);
  }
  return rest;
}

}  // namespace gpurota::leader
