#include "scheduler/leader/jobs/groups.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>
#include <string>
#include <tuple>

#include "proto/names.h"
#include "proto/replicas.h"
#include "scheduler/leader/jobs/dependencies.h"
#include "scheduler/leader/jobs/gangs.h"
#include "scheduler/leader/jobs/goals.h"
#include "scheduler/leader/jobs/joint_suspension.h"
#include "scheduler/leader/planning/policy_terms.h"
#include "scheduler/leader/planning/policy_updates.h"
#include "scheduler/leader/views/group_views.h"
#include "scheduler/leader/views/views.h"

namespace gpurota::leader {
namespace {

bool is_replica_variable(const std::string& entry) {
  constexpr std::string_view kStarts[] = {"GPUROTA_PARENT_JOB_ID=", "GPUROTA_GROUP=", "GPUROTA_REPLICA=",
                                          "GPUROTA_REPLICAS=",      "GPUROTA_PORT=",  "GPUROTA_PEERS"};
  return std::any_of(std::begin(kStarts), std::end(kStarts),
                     [&](std::string_view start) { return entry.starts_with(start); });
}

std::string as_variable(std::string name) {
  for (char& letter : name) letter = letter == '-' ? '_' : static_cast<char>(std::toupper(letter));
  return name;
}

std::string label_value(const Host& host, const std::string& name) {
  for (const proto::Label& label : host.info.labels()) {
    if (label.name() == name) return label.value();
  }
  return "";
}

/// From here on each replica is scheduled by itself.
void mark_started(State& state, Job& whole, const std::string& first_host) {
  whole.set_started(true);
  state.touch(whole);
  state.policy->remove_job(whole.id(), state.now);
  const auto host = state.hosts.find(first_host);
  if (whole.spec().same().empty() || host == state.hosts.end()) return;
  whole.set_same_value(label_value(host->second, whole.spec().same()));
  for (const Job* replica : live_replicas(state, whole))
    state.policy->set_same_value(replica->id(), whole.same_value(), state.now);
}

/// The first failure decides. A replica that was cancelled by itself does not count.
void end_whole(State& state, Job& whole) {
  const auto rank = [](const Job& job) {
    const proto::JobState end = job.state();
    return std::tuple(end != proto::STATE_FAILED, end != proto::STATE_TIMEOUT, end != proto::STATE_COMPLETED,
                      job.ended());
  };
  const std::vector<Job> replicas = all_replicas(state, whole);
  if (whole.cancelled() || replicas.empty()) {
    whole.set_reason(whole.asked_reason());
    return end_job(state, whole, proto::STATE_CANCELLED, proto::kExitCancelled);
  }
  const Job& first = *std::min_element(replicas.begin(), replicas.end(),
                                       [&](const Job& a, const Job& b) { return rank(a) < rank(b); });
  whole.set_reason(first.state() == proto::STATE_COMPLETED
                       ? count_states(replicas)
                       : fmt::format("{}: {}", proto::name_of(first.spec().replica()), first.reason()));
  end_job(state, whole, first.state(), first.exit_code());
}

void answer_suspensions(State& state, Job& whole, const std::vector<Job*>& replicas) {
  const auto name = [](const Job& job) { return proto::name_of(job.spec().replica()); };
  const auto view = [&] { return full_view(state, whole); };
  answer_joint_suspensions(state, {whole.id(), "replicas", name, view}, replicas);
}

/// For a whole that has yet to start, after a replica has ended, or after a host has shown one to be running
/// which a restored ledger never started.
void stand_in_line(State& state, Job& whole, const std::vector<Job*>& replicas) {
  const auto running =
      std::find_if(replicas.begin(), replicas.end(), [](const Job* job) { return job->on_host(); });
  if (running != replicas.end()) {
    mark_started(state, whole, (*running)->host());
    whole.clear_awaited();
    for (Job* replica : replicas) let_into_queue(state, *replica);
    return;
  }
  state.policy->add_job(policy_spec(state, whole), state.now);
  tell_hold(state, whole);
}

void tend(State& state, Job& whole) {
  if (whole.cancelled()) {
    for (Job* replica : live_replicas(state, whole)) {
      if (!replica->cancelled()) cancel_job(state, *replica, whole.asked_reason());
    }
  }
  const std::vector<Job*> replicas = live_replicas(state, whole);
  if (replicas.empty()) return end_whole(state, whole);
  if (whole.cancelled()) return;
  if (!whole.started()) stand_in_line(state, whole, replicas);
  answer_suspensions(state, whole, replicas);
}

}  // namespace

const Job* whole_of(const State& state, const Job& job) {
  if (!job.spec().has_replica()) return nullptr;
  const auto whole = state.jobs.find(job.spec().replica().job());
  return whole != state.jobs.end() && is_whole(whole->second) ? &whole->second : nullptr;
}

bool awaits_others(const State& state, const Job& job) {
  const Job* whole = whole_of(state, job);
  return whole != nullptr && !whole->started();
}

std::vector<Job*> live_replicas(State& state, const Job& job) {
  return live_jobs_after(state, job.id(), job.replicas_size());
}

void add_group_terms(const State& state, const Job& job, policy::JobSpec& spec) {
  if (const Job* whole = whole_of(state, job)) {
    spec.whole = whole->id();
    spec.same_value = whole->same_value();
  }
  if (!is_whole(job)) return;
  spec.may_span_hosts = true;
  spec.gpus = 0;
  for (int position = 0; position < job.replicas_size(); ++position) {
    const auto replica = state.jobs.find(replica_id(job, position));
    if (replica == state.jobs.end()) continue;
    spec.parts.push_back(replica->first);
    spec.gpus += static_cast<int>(replica->second.spec().gpus());
  }
}

void note_replica_starts(State& state, const policy::Plan& plan) {
  for (const policy::Decision& decision : plan.decisions) {
    if (decision.kind != policy::Decision::Kind::kStart) continue;
    const Job* found = whole_of(state, state.jobs.at(decision.job));
    if (found == nullptr) continue;
    Job& whole = state.jobs.at(found->id());
    const std::string host = in_rank_order(state, decision.placement).front().host;
    const std::string& address = state.hosts.at(host).info.address();
    whole.mutable_replicas(static_cast<int>(decision.job - replica_id(whole, 0)))
        ->set_address(address.empty() ? host : address);
    state.touch(whole);
    if (!whole.started()) mark_started(state, whole, host);
  }
}

void add_replica_environment(const State& state, const Job& job, proto::JobSpec& spec) {
  auto& environment = *spec.mutable_environment();
  const Job* whole = whole_of(state, job);
  // A replica that a restored ledger has learnt of from its host keeps what it was told.
  if (whole == nullptr && spec.has_replica()) return;
  environment.erase(std::remove_if(environment.begin(), environment.end(), is_replica_variable),
                    environment.end());
  if (whole == nullptr) return;
  const proto::Replica& replica = spec.replica();
  const auto set = [&](std::string_view name, const auto& value) {
    spec.add_environment(fmt::format("GPUROTA_{}={}", name, value));
  };
  set("PARENT_JOB_ID", whole->id());
  set("GROUP", replica.group());
  set("REPLICA", replica.index());
  set("REPLICAS", replica.count());
  set("PORT", proto::replica_port(job.id()));
  std::map<std::string, std::string> peers;
  for (int position = 0; position < whole->replicas_size(); ++position) {
    const proto::ReplicaEntry& peer = whole->replicas(position);
    std::string& list = peers[peer.group()];
    // One that was cancelled before the start keeps its place.
    if (!peer.address().empty()) list += proto::replica_address(replica_id(*whole, position), peer.address());
    list += ',';
  }
  for (auto& [group, list] : peers) {
    list.pop_back();
    set("PEERS_" + as_variable(group), list);
  }
  set("PEERS", peers[replica.group()]);
}

void note_replica_end(State& state, const Job& job) {
  const Job* whole = whole_of(state, job);
  if (whole == nullptr) return;
  state.touch(*whole);
  // `tend_groups` puts it back, with the parts that are left.
  state.policy->remove_job(whole->id(), state.now);
}

void tend_groups(State& state) {
  std::set<JobId> wholes;
  for (const JobId id : state.changed) {
    const auto job = state.jobs.find(id);
    if (job == state.jobs.end()) continue;
    if (is_whole(job->second)) wholes.insert(id);
    if (const Job* whole = whole_of(state, job->second)) wholes.insert(whole->id());
  }
  for (const JobId id : wholes) tend(state, state.jobs.at(id));
}

}  // namespace gpurota::leader
