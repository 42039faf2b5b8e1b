#include "scheduler/leader/records/lost_work.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/log.h"
#include "proto/names.h"
#include "scheduler/leader/hosts/closures.h"
#include "scheduler/leader/records/activity.h"
#include "scheduler/leader/records/goodput.h"

namespace gpurota::leader {
namespace {

using policy::Part;
using policy::Time;
using proto::KeptWork;

/// Running times that are closer than this are the same moment, summed in another order.
constexpr double kSameMoment = 1e-3;

/// Each job has a kind of its own, so that its records are read without those of any other.
std::string kind_of(const Job& job) { return fmt::format("work/{}", job.id()); }
std::string key_of(const KeptWork& kept) { return fmt::format("{:020}", kept.incarnation()); }

double ran_after(const KeptWork& kept) { return kept.ran_before_s() + kept.stopped_at() - kept.began_at(); }

bool host_is_fenced(const State& state, const std::string& name) {
  const auto host = state.hosts.find(name);
  return host != state.hosts.end() && is_fenced(host->second);
}

bool keeps_own_checkpoints(const Job& job) {
  return job.gang() || job.spec().has_replica() || job.spec().on_preempt() == proto::ON_PREEMPT_REQUEUE ||
         std::any_of(job.obstacles().begin(), job.obstacles().end(),
                     [](const proto::Obstacle& obstacle) { return obstacle.rung() == proto::STATE_PARKED; });
}

/// Undoes the stint's charges from `from` on, by as much negative usage over the same time, which therefore
/// leaves the lookback along with them.
void give_back(State& state, Job& job, const KeptWork& kept, double from) {
  for (const KeptWork::Charge& charge : kept.charges()) {
    const Time first(std::max(charge.from_at(), from));
    const Time last(std::min(charge.to_at(), kept.released_at()));
    if (last <= first) continue;
    state.ledger.add_usage(job.id(), kept.incarnation(),
                           {job.spec().account(), user_name(job.spec().owner()), charge.gpu_type(),
                            -charge.gpus(), first, last});
    add_refund_to_activity(state, job, charge.gpus() * charge.rate(), first, last);
    const double worth = (last - first).count() * charge.gpus() * charge.rate();
    job.set_charged_gpu_seconds(std::max(job.charged_gpu_seconds() - worth, 0.0));
    job.mutable_work()->set_given_back_gpu_seconds(job.work().given_back_gpu_seconds() + worth);
    state.policy_is_off = true;
  }
}

/// Makes the stint before the latest the latest. `earlier` is read when it is first needed.
void drop_latest(State& state, Job& job, std::vector<std::pair<std::string, KeptWork>>& earlier) {
  proto::JobWork& work = *job.mutable_work();
  work.clear_latest();
  if (work.has_earlier() && earlier.empty()) earlier = state.ledger.records<KeptWork>(kind_of(job));
  if (!earlier.empty()) {
    state.ledger.drop_record(kind_of(job), earlier.back().first);
    *work.mutable_latest() = std::move(earlier.back().second);
    earlier.pop_back();
  }
  work.set_has_earlier(!earlier.empty());
}

/// Loses all that the job ran after its running time was `ran_s`, and returns how much that is.
double go_back(State& state, Job& job, double ran_s, bool by_hardware) {
  std::vector<std::pair<std::string, KeptWork>> earlier;
  double lost = 0;
  while (job.work().has_latest() && ran_after(job.work().latest()) > ran_s + kSameMoment) {
    KeptWork& kept = *job.mutable_work()->mutable_latest();
    const bool whole = ran_s < kept.ran_before_s() + kSameMoment;
    const double cut = whole ? kept.began_at() : kept.began_at() + ran_s - kept.ran_before_s();
    const Time from(std::max(cut, kept.working_at()));
    count_span(state, job, {Part::kUseful, from, Seconds(kept.stopped_at())}, -1);
    count_span(state, job, {Part::kDoneAgain, from, Seconds(kept.stopped_at())});
    if (by_hardware) give_back(state, job, kept, whole ? kept.acquired_at() : cut);
    lost += kept.stopped_at() - cut;
    if (!whole) {
      kept.set_stopped_at(cut);
      kept.set_released_at(cut);
      break;
    }
    drop_latest(state, job, earlier);
  }
  return lost;
}

bool settle_loss(State& state, Job& job, bool by_hardware) {
  const bool is_due = job.work().loss_is_due();
  by_hardware = by_hardware || (is_due && job.last_stint().hardware_fault());
  const bool is_ruined = by_hardware && proto::has_ended(job.state());
  const bool has_image = !job.images().empty() && (job.state() == proto::STATE_STORED || is_ruined);
  const bool starts_over = !has_image && (job.state() == proto::STATE_PENDING || is_ruined);
  if (!job.work().has_latest() || !(has_image || starts_over)) return false;

  double ran_s = -1;
  if (has_image) {
    ran_s = job.images(0).ran_s();
  } else if (job.work().keeps_own_checkpoints()) {
    ran_s = ran_after(job.work().latest()) - policy::kAssumedCheckpointInterval.count() / 2;
  }
  const double lost = go_back(state, job, ran_s, by_hardware);
  if (starts_over) forget_work(state, job);
  job.mutable_work()->clear_loss_is_due();
  if (is_due) {
    job.mutable_last_stint()->set_lost_s(lost);
    state.ledger.amend_stint(job.id(), job.last_stint());
  }
  if (lost > 0 && by_hardware)
    log::info("job {} has lost {} of work, which is not charged", job.id(), format_duration(Seconds(lost)));
  return lost > 0;
}

}  // namespace

bool is_hardware_fault(const State& state, const Job& job, const proto::Stint& stint) {
  if (stint.ended_by() != proto::ENDED_BY_FAULT) return false;
  if (job.members().empty()) return stint.hardware_fault() || host_is_fenced(state, job.host());
  return std::any_of(job.members().begin(), job.members().end(), [&](const proto::Member& member) {
    const auto& own = member.report().stints();
    return member.fenced() || std::any_of(own.begin(), own.end(), [&](const proto::Stint& part) {
             return part.incarnation() == stint.incarnation() && part.hardware_fault();
           });
  });
}

void keep_work(State& state, Job& job, const proto::Stint& stint, Time began, const policy::Course& course,
               const std::vector<policy::UsageRecord>& charges) {
  proto::JobWork& work = *job.mutable_work();
  work.set_loss_is_due(course.faulted);
  work.set_keeps_own_checkpoints(keeps_own_checkpoints(job));
  // It was warned, and is taken to have saved itself.
  if (stint.ended_by() == proto::ENDED_BY_REQUEUE) return forget_work(state, job);
  if (work.has_latest()) {
    state.ledger.put_record(kind_of(job), key_of(work.latest()), work.latest());
    work.set_has_earlier(true);
  }
  KeptWork& kept = *work.mutable_latest() = KeptWork();
  kept.set_incarnation(stint.incarnation());
  kept.set_ran_before_s(work.ran_before_s());
  kept.set_acquired_at(course.acquired.count());
  kept.set_began_at(began.count());
  kept.set_working_at(course.working.count());
  kept.set_stopped_at(course.stopped.count());
  kept.set_released_at(course.released.count());
  for (const policy::UsageRecord& usage : charges) {
    KeptWork::Charge& charge = *kept.add_charges();
    charge.set_gpu_type(usage.gpu_type);
    charge.set_gpus(usage.gpus);
    charge.set_rate(state.budgets.charge_rate(usage.gpu_type));
    charge.set_from_at(usage.from.count());
    charge.set_to_at(usage.to.count());
  }
  if (!stint.hardware_fault()) return;
  const double dead_from = course.stopped > began ? kept.stopped_at() : kept.acquired_at();
  give_back(state, job, kept, dead_from);
  kept.set_released_at(dead_from);
}

bool count_loss(State& state, Job& job) { return settle_loss(state, job, false); }

void count_loss_with_host(State& state, Job& job) {
  if (host_is_fenced(state, job.host()) && settle_loss(state, job, true)) count_setback(state, job);
}

void forget_work(State& state, Job& job) {
  if (!job.work().has_latest()) return;
  if (job.work().has_earlier()) state.ledger.drop_records(kind_of(job));
  job.mutable_work()->clear_has_earlier();
  job.mutable_work()->clear_latest();
}

}  // namespace gpurota::leader
