#include "scheduler/leader/hosts/roster.h"

#include <algorithm>
#include <vector>

#include "base/ranges.h"
#include "base/spelling.h"
#include "scheduler/leader/planning/policy_terms.h"
#include "scheduler/leader/planning/policy_updates.h"

namespace gpurota::leader {

Error no_such_host(const State& state, const std::string& name) {
  std::vector<std::string> names;
  names.reserve(state.hosts.size());
  for (const auto& [known, host] : state.hosts) names.push_back(known);
  return fail("there is no host {}; the nearest is '{}'", in_quotes(name), nearest(name, names));
}

Result<Host*> find_host(State& state, const std::string& name) {
  const auto found = state.hosts.find(name);
  if (found == state.hosts.end()) return no_such_host(state, name);
  return &found->second;
}

double capacity_of(const State& state) {
  double gpus = 0;
  for (const auto& [name, host] : state.hosts) gpus += takes_jobs(host) ? host.info.gpus_size() : 0;
  return gpus;
}

void list_gpus(const State& state, Host& host) {
  host.uuids.clear();
  host.gpus.clear();
  for (const proto::Gpu& gpu : host.info.gpus()) {
    host.uuids.push_back(gpu.uuid());
    host.gpus.push_back({.type = type_of(gpu),
                         .memory = {gpu.memory_bytes()},
                         .nearness = {gpu.nearness().begin(), gpu.nearness().end()}});
  }
  for (const JobId id : host.jobs) {
    const Job& job = state.jobs.at(id);
    // One that can move need not wait for the GPUs that it left, which may be another host's.
    if (!job.has_holding() && (is_arriving(job) || !(is_tied_to_gpus(job) || is_adopted(job)))) continue;
    for (const std::string& uuid : job.has_holding() ? gpus_on(job, host) : job.former_gpus()) {
      if (contains(host.uuids, uuid)) continue;
      host.uuids.push_back(uuid);
      host.gpus.push_back({job.gpu_type(), false});
    }
  }
}

void update_host(State& state, Host& host, const proto::Hello& hello) {
  const std::vector<std::string> before = host.uuids;
  const bool has_changed = host.info.SerializeAsString() != hello.host().SerializeAsString();
  host.info = hello.host();
  host.status = hello.status();
  if (has_changed) note_host_change(state);
  if (!host.closures.closures().empty()) state.next_drain_look = state.now;
  list_gpus(state, host);
  // The policy knows a GPU by its position, so jobs must be told their new ones.
  if (host.uuids != before && (!before.empty() || !host.jobs.empty())) return rebuild_policy(state);
  tell_host(state, host);
}

void update_status(State& state, Host& host, const proto::HostStatus& status) {
  if (status.stopping()) state.next_drain_look = state.now;
  host.status = status;
  tell_host(state, host);
}

void note_host_change(State& state) {
  state.destinations.clear();
  state.hosts_have_changed = true;
  state.hosts_with_gpus = std::count_if(state.hosts.begin(), state.hosts.end(),
                                        [](const auto& host) { return takes_jobs(host.second); });
}

}  // namespace gpurota::leader
