// The hosts and the head of the queue at a glance, for `top` and the web page.
#include <algorithm>

#include "base/printable.h"
#include "base/ranges.h"
#include "proto/names.h"
#include "scheduler/json/hosts.h"
#include "scheduler/leader/admission/spec_rules.h"
#include "scheduler/leader/hosts/closures.h"
#include "scheduler/leader/hosts/drains.h"
#include "scheduler/leader/jobs/idleness.h"
#include "scheduler/leader/planning/policy_updates.h"
#include "scheduler/leader/requests/requests.h"
#include "scheduler/leader/views/explanation.h"
#include "scheduler/leader/views/occupancy.h"
#include "scheduler/leader/views/views.h"

namespace gpurota::leader {
namespace {

constexpr size_t kLongestQueue = 500;
/// An explanation searches the whole cluster, and the question is asked every few seconds.
constexpr int kMostExplained = 10;
constexpr int kMostParked = 8;
constexpr int kMostNotes = 4;
constexpr size_t kLongestName = 100;
constexpr size_t kLongestText = 400;

proto::JobGlance glance_at(const Job& job, double since) {
  proto::JobGlance glance;
  glance.set_id(job.id());
  glance.set_name(cut_short(job.spec().name(), kLongestName));
  glance.set_user(cut_short(user_name(job.spec().owner()), kLongestName));
  glance.set_account(cut_short(job.spec().account(), kLongestText));
  glance.set_job_class(job.spec().job_class());
  glance.set_state(job.state());
  glance.set_gpus(job.spec().gpus());
  if (job.spec().share_gpu()) glance.set_weight(job.spec().weight());
  glance.set_since(since);
  return glance;
}

proto::JobGlance holder_glance(const State& state, const Job& job) {
  const proto::Holding& holding = job.holding();
  proto::JobGlance glance = glance_at(job, state.to_wall(Seconds(holding.acquired_at())));
  if (!state.reachable(job)) glance.set_state(proto::STATE_UNKNOWN);
  glance.set_allocated(is_charging(holding));
  if (holding.has_began_at() && job.assignment().window_s() > 0)
    glance.set_protected_until(state.to_wall(Seconds(holding.began_at() + job.assignment().window_s())));
  if (const proto::Stint& stint = holding.stint(); stint.has_busy_s() && stint.sliced_s() > 0)
    glance.set_busy(std::clamp(stint.busy_s() / stint.sliced_s(), 0.0, 1.0));
  if (const auto standing = standing_of(state, job)) {
    glance.set_stage(standing->stage);
    glance.set_reason(cut_short(standing->reason, kLongestText));
  }
  return glance;
}

Result<> add_queue(State& state, size_t most, proto::Overview& view) {
  const policy::Line line = state.policy->line(std::min(most, kLongestQueue), state.now);
  view.set_waiting_jobs(line.jobs);
  view.set_waiting_gpus(line.gpus);
  for (const policy::Line::Entry& entry : line.head) {
    const Job& job = state.jobs.at(entry.job);
    proto::JobGlance& glance = *view.add_queue() = glance_at(job, state.to_wall(entry.since));
    glance.set_allocated(job.spec().min_runtime_s() > 0 &&
                         funded_accounts(state).contains(job.spec().account()));
    if (view.queue_size() > kMostExplained) continue;
    const proto::Explanation said = TRY(explanation_of(state, job.id()));
    glance.set_stage(said.stage());
    glance.set_reason(cut_short(said.reason(), kLongestText));
    if (said.has_expected_start()) glance.set_expected_start(said.expected_start());
    for (const proto::Blocker& blocker : said.blockers()) glance.add_blockers(blocker.job());
  }
  return {};
}

/// Of one GPU, or with an empty `uuid` of the whole host.
void add_notes(const Host& host, const std::string& uuid,
               google::protobuf::RepeatedPtrField<std::string>& notes) {
  const auto add = [&](const std::string& note) {
    if (notes.size() < kMostNotes) notes.Add(cut_short(note, kLongestText));
  };
  if (uuid.empty() && host.info.observing()) add("the host only observes");
  for (const proto::ClosureEntry& closure : host.closures.closures()) {
    if (closure.gpu() == uuid) add(describe_closure(host, closure));
  }
  for (const proto::Ailment& ailment : host.status.ailments()) {
    if (ailment.gpu() == uuid) add(fmt::format("{}: {}", ailment.source(), ailment.detail()));
  }
  for (const proto::Outsider& outsider : host.status.outsiders()) {
    if (outsider.gpu() != uuid) continue;
    add(fmt::format("pid {} ({}, of {}) is outside any job", outsider.pid(), outsider.command(),
                    user_of(outsider)));
  }
}

void add_parked(const State& state, const Host& host, proto::GpuGlance& gpu) {
  for (const JobId id : host.jobs) {
    const Job& job = state.jobs.at(id);
    if (job.has_holding() || job.state() != proto::STATE_PARKED || is_held(job) || is_idle(job)) continue;
    const Uuids& left = job.former_gpus().empty() ? job.last_stint().gpus() : job.former_gpus();
    if (!contains(left, gpu.uuid())) continue;
    gpu.set_parked_count(gpu.parked_count() + 1);
    if (gpu.parked_size() < kMostParked) gpu.add_parked(id);
  }
}

/// Returns about how many bytes it has added. `described` are the jobs that the answer already has.
size_t add_host(const State& state, const Host& host, std::set<JobId>& described, proto::Overview& view) {
  size_t bytes = 0;
  proto::HostGlance& glance = *view.add_hosts();
  glance.set_name(host.info.name());
  glance.set_state(proto::name_of(host_state(state, host)));
  glance.set_spare(state.spares.hosts.contains(host.info.name()));
  add_notes(host, "", *glance.mutable_notes());
  for (const Occupancy& seat : occupancy_of(state, host)) {
    proto::GpuGlance& gpu = *glance.add_gpus();
    gpu.set_index(seat.gpu->index());
    gpu.set_uuid(seat.gpu->uuid());
    gpu.set_type(seat.gpu->type());
    gpu.set_state(seat.state);
    gpu.set_use(std::string(kUseNames.at(static_cast<size_t>(seat.use))));
    for (const Job* job : seat.holders) {
      gpu.add_holders(job->id());
      if (described.insert(job->id()).second)
        bytes += (*view.add_jobs() = holder_glance(state, *job)).ByteSizeLong();
    }
    add_parked(state, host, gpu);
    add_notes(host, gpu.uuid(), *gpu.mutable_notes());
  }
  return bytes + glance.ByteSizeLong();
}

}  // namespace

Result<> overview(State& state, Ticket ticket, const proto::AskOverview& request) {
  refresh_policy(state);
  proto::Overview view;
  view.set_now(state.wall);
  if (request.after().empty()) TRY(add_queue(state, request.queue(), view));
  std::set<JobId> described;
  size_t bytes = 0;
  for (auto next = state.hosts.upper_bound(request.after()); next != state.hosts.end(); ++next) {
    if (next->second.info.gpus().empty()) continue;
    view.set_more(bytes >= kPageBytes);
    if (view.more()) break;
    bytes += add_host(state, next->second, described, view);
  }
  *state.answer(ticket).mutable_overview() = std::move(view);
  return {};
}

}  // namespace gpurota::leader
