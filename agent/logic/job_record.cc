#include "agent/logic/job_record.h"

#include <algorithm>

#include "agent/logic/job_images.h"
#include "base/ranges.h"
#include "proto/image_fit.h"
#include "proto/names.h"
#include "proto/spare_copy.h"

namespace gpurota::agent {

bool in_stint(const proto::JobRecord& job) {
  return job.status().state() == proto::STATE_RUNNING || job.status().state() == proto::STATE_PAUSED;
}

bool has_processes(const proto::JobRecord& job) {
  return in_stint(job) || job.status().state() == proto::STATE_PARKED;
}

bool is_adopted(const proto::JobRecord& job) { return job.assignment().spec().has_adoption(); }

bool is_gang(const proto::JobRecord& job) { return job.assignment().rank().hosts() > 1; }

bool names_its_gpus(const proto::JobRecord& job) { return !job.confinement().device_filter(); }

bool holds(const proto::JobRecord& job, const std::string& gpu) {
  return job.status().holds_gpus() && contains(job.gpus(), gpu);
}

bool waits_in_image(const proto::JobRecord& job) {
  return job.status().state() == proto::STATE_STORED && !job.status().holds_gpus();
}

bool is_with_supervisor(const proto::JobRecord& job) {
  return contains({proto::STEP_LAUNCH, proto::STEP_DUMP, proto::STEP_RESTORE}, job.step());
}

bool is_unsettled(const proto::JobRecord& job) {
  return job.assignment().revision() > job.status().settled_revision();
}

Seconds stint_time(const proto::JobRecord& job, const Now& now) {
  return in_stint(job) ? std::max(Seconds(0), now.monotonic - Seconds(job.began().monotonic_s()))
                       : Seconds(0);
}

const proto::Obstacle* obstacle_to(const proto::JobRecord& job, proto::JobState rung) {
  for (const proto::Obstacle& obstacle : job.status().obstacles()) {
    if (obstacle.rung() == rung) return &obstacle;
  }
  return nullptr;
}

bool must_move(const proto::JobRecord& job) {
  const auto stays = [&](const proto::GpuUse& use) { return contains(job.gpus(), use.gpu()); };
  return !job.parked().processes().empty() &&
         !std::all_of(job.parked().gpus().begin(), job.parked().gpus().end(), stays);
}

bool can_be_stored(const proto::JobRecord& job, const proto::Abilities& abilities) {
  return job.status().state() == proto::STATE_PARKED && abilities.store() && job.confinement().namespaces() &&
         !job.confinement().cgroup().empty() && !job.dump_failed() &&
         obstacle_to(job, proto::STATE_STORED) == nullptr;
}

unsigned weight_of(const proto::JobSpec& spec) { return spec.share_gpu() ? spec.weight() : 0; }

Seconds grace_of(const proto::JobSpec& spec) {
  return spec.has_grace_s() ? Seconds(spec.grace_s()) : proto::kDefaultGrace;
}

proto::ImageNeeds needs_of(const proto::ParkedState& parked, const proto::HostInfo& host) {
  return proto::needs_on(host, parked.processes().empty() ? "" : parked.gpus(0).gpu());
}

proto::Moment moment_of(const Now& now) {
  proto::Moment moment;
  moment.set_unix_s(now.unix_time);
  moment.set_monotonic_s(now.monotonic.count());
  return moment;
}

void set_unasked_step(proto::JobRecord& job, proto::Step step) {
  if (step == proto::STEP_DUMP) job.set_dumps(job.dumps() + 1);
  job.set_step(step);
  job.set_step_revision(0);
  job.set_step_goal(proto::GOAL_UNKNOWN);
}

void settle(proto::JobRecord& job, uint64_t revision) {
  if (revision <= job.status().settled_revision()) return;
  job.mutable_status()->set_settled_revision(revision);
  job.mutable_status()->clear_refusal();
}

void refuse(proto::JobRecord& job, uint64_t revision, const Facts& facts, const Refusing& refusing) {
  if (revision <= job.status().settled_revision()) return;
  settle(job, revision);
  proto::Refusal& refusal = *job.mutable_status()->mutable_refusal();
  refusal.set_message(fmt::format("job {} cannot be {}: {}; it stays {} on {}", job.status().job(),
                                  refusing.what, refusing.why, proto::name_of(job.status().state()),
                                  facts.host));
  refusal.set_retry_after_s(refusing.retry_after.count());
  refusal.set_needs_owner(refusing.needs_owner);
  refusal.set_wrong_host(refusing.wrong_host);
}

bool accept_assignment(proto::JobRecord& job, const proto::Assignment& assignment) {
  if (assignment.revision() <= job.assignment().revision()) return false;
  proto::JobReport& status = *job.mutable_status();
  const bool is_new = !job.has_assignment();
  *job.mutable_assignment() = assignment;
  if (is_new) {
    status.set_job(assignment.job());
    status.set_state(proto::STATE_PENDING);
    status.set_ran_s(assignment.ran_s());
    status.set_starts(assignment.starts());
    status.set_visit(assignment.visit());
    arrive(job);
  } else if (proto::asks_to_share_again(assignment)) {
    lose_copy(job, assignment.images(0).number(), Tier::kShared);
  }
  drop_unwanted_image(job);
  // The last stint is kept, since a store that follows its park still changes how it ended.
  while (status.stints_size() > 1 && status.stints(0).incarnation() <= assignment.recorded_incarnation()) {
    status.mutable_stints()->erase(status.stints().begin());
  }
  return true;
}

proto::JobReport report_of(const proto::JobRecord& job, const Now& now) {
  proto::JobReport report = job.status();
  if (in_stint(job)) {
    proto::Stint& stint = *report.mutable_stints()->rbegin();
    stint.set_ran_s(stint_time(job, now).count());
    stint.set_held_s(std::max(0.0, now.monotonic.count() - job.acquired().monotonic_s()));
    report.set_ran_s(report.ran_s() + stint.ran_s());
  }
  return report;
}

}  // namespace gpurota::agent
