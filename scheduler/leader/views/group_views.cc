#include "scheduler/leader/views/group_views.h"

#include <algorithm>

#include "proto/names.h"
#include "proto/replicas.h"
#include "scheduler/leader/jobs/groups.h"
#include "scheduler/leader/records/goodput.h"
#include "scheduler/leader/views/state_counts.h"
#include "scheduler/leader/views/views.h"

namespace gpurota::leader {
namespace {

/// Over all replicas, so that the view stays well inside a frame.
constexpr size_t kMostStintsShown = 4000;

template <class Replicas>
StateCounts counts_of(const Replicas& replicas) {
  StateCounts counts;
  for (const auto& replica : replicas) ++counts[replica.state()];
  return counts;
}

/// Its lengths are means over all of the whole's GPUs.
void add_gpu_time(const proto::JobView& replica, proto::JobView& view) {
  const double part = static_cast<double>(replica.spec().gpus()) / view.spec().gpus();
  const proto::GpuTime& own = replica.gpu_time();
  proto::GpuTime& time = *view.mutable_gpu_time();
  time.set_held_s(time.held_s() + part * own.held_s());
  time.set_sliced_s(time.sliced_s() + part * own.sliced_s());
  if (own.has_busy_s()) time.set_busy_s(time.busy_s() + part * own.busy_s());
}

void sum_up(proto::JobView& view) {
  for (const proto::JobView& replica : view.replicas()) {
    if (view.host().empty()) view.set_host(replica.host());
    view.set_ran_s(std::max(view.ran_s(), replica.ran_s()));
    view.set_restart_count(view.restart_count() + replica.restart_count());
    view.set_retries_used(view.retries_used() + replica.retries_used());
    add_gpu_time(replica, view);
    add_goodput(*view.mutable_goodput(), replica.goodput());
    view.mutable_stints()->MergeFrom(replica.stints());
  }
  std::stable_sort(view.mutable_stints()->begin(), view.mutable_stints()->end(),
                   [](const proto::Stint& a, const proto::Stint& b) { return a.acquired() < b.acquired(); });
}

}  // namespace

std::vector<Job> all_replicas(State& state, const Job& whole) {
  std::vector<Job> replicas;
  for (int position = 0; position < whole.replicas_size(); ++position) {
    if (auto replica = find_job(state, replica_id(whole, position))) replicas.push_back(*std::move(replica));
  }
  return replicas;
}

std::string count_states(const std::vector<Job>& replicas) {
  return describe_counts(counts_of(replicas), "replica");
}

void add_replicas(State& state, const Job& whole, bool with_stints, proto::JobView& view) {
  const std::vector<Job> replicas = all_replicas(state, whole);
  for (const Job& replica : replicas) {
    proto::JobView& shown = *view.add_replicas() = brief_view(state, replica, funded_accounts(state));
    if (!with_stints) continue;
    shown.clear_stints();
    for (proto::Stint& stint : state.ledger.stints(replica.id(), kMostStintsShown / replicas.size()))
      *shown.add_stints() = std::move(stint);
    if (replica.holding().has_stint()) *shown.add_stints() = replica.holding().stint();
  }
  sum_up(view);
  if (!whole.started()) return;
  const auto& all = view.replicas();
  view.set_allocated(std::any_of(all.begin(), all.end(), [](const auto& one) { return one.allocated(); }));
  if (proto::has_ended(whole.state())) return;
  view.set_state(joint_state(counts_of(all)));
  view.set_held(std::all_of(all.begin(), all.end(),
                            [](const auto& one) { return one.held() || proto::has_ended(one.state()); }));
  view.set_reason(whole.cancelled() ? whole.asked_reason() : describe_counts(counts_of(all), "replica"));
}

Spokesman spokesman_for(State& state, const Job& job) {
  if (proto::has_ended(job.state())) return {job.id(), ""};
  if (awaits_others(state, job)) {
    const JobId whole = job.spec().replica().job();
    return {whole, fmt::format("it starts with the rest of job {}: ", whole)};
  }
  const std::vector<Job*> live = live_replicas(state, job);
  if (live.empty()) return {job.id(), ""};
  if (!job.started()) return {job.id(), "its replicas start together: "};
  const auto waiting = std::find_if(live.begin(), live.end(), [&](const Job* replica) {
    return replica->state() != proto::STATE_RUNNING || !state.reachable(*replica);
  });
  const Job& chosen = waiting != live.end() ? **waiting : *live.front();
  return {chosen.id(), fmt::format("{}; {}: ", count_states(all_replicas(state, job)),
                                   proto::name_of(chosen.spec().replica()))};
}

}  // namespace gpurota::leader
