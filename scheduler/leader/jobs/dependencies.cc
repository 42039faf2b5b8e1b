#include "scheduler/leader/jobs/dependencies.h"

#include <algorithm>
#include <vector>

#include "base/text.h"
#include "proto/arrays.h"
#include "proto/names.h"
#include "scheduler/leader/jobs/arrays.h"
#include "scheduler/leader/jobs/goals.h"
#include "scheduler/leader/jobs/groups.h"
#include "scheduler/leader/planning/policy_updates.h"

namespace gpurota::leader {
namespace {

constexpr int kMostNamed = 5;

struct Outcome {
  std::string label;
  proto::JobState state = proto::STATE_UNKNOWN;
  int exit_code = 0;
};

bool is_live(const State& state, JobId id) {
  return state.jobs.contains(id) || state.arrays->live.contains(id);
}

/// For one that is not live.
Result<Outcome> outcome_of(State& state, JobId id) {
  if (const auto array = find_array(state, id))
    return Outcome{std::to_string(id), array->end(), array->exit_code()};
  const Job job = TRY(find_job(state, id));
  return Outcome{proto::label_of(id, job.spec()), job.state(), job.exit_code()};
}

/// Empty if it has completed.
std::string doom_of(const Outcome& outcome) {
  if (outcome.state == proto::STATE_COMPLETED) return "";
  const std::string how = outcome.state == proto::STATE_CANCELLED ? "was cancelled"
                          : outcome.state == proto::STATE_TIMEOUT ? "reached its time limit"
                          : outcome.state == proto::STATE_FAILED
                              ? fmt::format("failed with exit code {}", outcome.exit_code)
                              : "is not in the ledger";
  return fmt::format("it was to start after job {}, which {}", outcome.label, how);
}

/// False if it was not among them.
bool strike(JobIds& awaited, JobId id) {
  const auto found = std::find(awaited.begin(), awaited.end(), id);
  if (found == awaited.end()) return false;
  awaited.erase(found);
  return true;
}

void pass_to_job(State& state, Job& job, JobId ended, const std::string& doom) {
  if (!strike(*job.mutable_awaited(), ended)) return;
  state.touch(job);
  if (!doom.empty()) return cancel_job(state, job, doom);
  if (!job.awaited().empty()) return;
  for (Job* replica : live_replicas(state, job)) let_into_queue(state, *replica);
  let_into_queue(state, job);
}

void pass_to_array(State& state, Array& array, JobId ended, const std::string& doom) {
  if (!strike(*array.mutable_awaited(), ended)) return;
  state.arrays->changed.insert(array.id());
  if (!doom.empty()) cancel_array(state, array.id(), doom);
}

}  // namespace

void load_dependencies(State& state) {
  state.dependencies = std::make_shared<Dependencies>();
  for (const auto& [id, job] : state.jobs) add_dependent(state, id, job.awaited());
  for (const auto& [id, array] : state.arrays->live) add_dependent(state, id, array.awaited());
}

Result<Awaited> look_up_dependencies(State& state, const JobIds& after) {
  Awaited awaited;
  for (const JobId id : after) {
    if (!is_live(state, id)) {
      const auto outcome = outcome_of(state, id);
      if (!outcome) return outcome.error().within("--after");
      if (outcome->state == proto::STATE_COMPLETED) continue;
      if (awaited.doom.empty()) awaited.doom = doom_of(*outcome);
    }
    awaited.ids.Add(id);
  }
  return awaited;
}

void add_dependent(State& state, JobId id, const JobIds& awaited) {
  for (const JobId other : awaited) {
    state.dependencies->edges.emplace(other, id);
    if (!is_live(state, other)) state.dependencies->ended.push_back(other);
  }
}

void note_end(State& state, JobId id, const JobIds& awaited) {
  auto& edges = state.dependencies->edges;
  for (const JobId other : awaited) edges.erase({other, id});
  const auto first = edges.lower_bound({id, 0});
  if (first != edges.end() && first->first == id) state.dependencies->ended.push_back(id);
}

void defer(Job& job, const JobIds& awaited) {
  *job.mutable_awaited() = awaited;
  if (!awaited.empty()) job.mutable_work()->set_rests(true);
}

void gate(Job& job) {
  job.set_gated(true);
  job.mutable_work()->set_rests(true);
}

void let_into_queue(State& state, Job& job) {
  job.clear_gated();
  if (!job.has_ready_at()) job.set_ready_at(state.now.count());
  state.touch(job);
  tell_hold(state, job);
}

bool tend_dependencies(State& state) {
  auto& [edges, ended] = *state.dependencies;
  const bool has_news = !ended.empty();
  // A cancellation adds to `ended`, so a long chain needs no recursion.
  for (; !ended.empty(); ended.pop_front()) {
    const JobId id = ended.front();
    std::vector<JobId> dependents;
    for (auto edge = edges.lower_bound({id, 0}); edge != edges.end() && edge->first == id;
         edge = edges.erase(edge))
      dependents.push_back(edge->second);
    if (dependents.empty()) continue;
    const std::string doom = doom_of(outcome_of(state, id).value_or({.label = std::to_string(id)}));
    for (const JobId dependent : dependents) {
      if (const auto job = state.jobs.find(dependent); job != state.jobs.end()) {
        pass_to_job(state, job->second, id, doom);
      } else if (const auto array = state.arrays->live.find(dependent); array != state.arrays->live.end()) {
        pass_to_array(state, array->second, id, doom);
      }
    }
  }
  return has_news;
}

const JobIds& awaited_by(const State& state, const Job& job) {
  if (!job.gated()) return job.awaited();
  if (const Array* array = array_of(state, job)) return array->awaited();
  const Job* whole = whole_of(state, job);
  return (whole != nullptr ? *whole : job).awaited();
}

std::optional<Standing> deferral_of(const State& state, const Job& job) {
  if (!is_deferred(job)) return std::nullopt;
  if (const JobIds& awaited = awaited_by(state, job); !awaited.empty())
    return Standing{"dependency", why_awaiting(state, awaited)};
  const proto::ArrayMember& member = job.spec().array();
  if (member.limit() == 0) return std::nullopt;
  return Standing{"array", fmt::format("array {} runs at most {} at once", member.job(), member.limit())};
}

std::string why_awaiting(const State& state, const JobIds& awaited) {
  return fmt::format("waiting for job{} {} to complete", awaited.size() == 1 ? "" : "s",
                     name_some(state, awaited));
}

std::string name_some(const State& state, const JobIds& ids) {
  std::vector<std::string> names;
  for (int i = 0; i < std::min(ids.size(), kMostNamed); ++i) {
    const auto job = state.jobs.find(ids[i]);
    names.push_back(job != state.jobs.end() ? proto::label_of(ids[i], job->second.spec())
                                            : std::to_string(ids[i]));
  }
  return join(names, ", ") +
         (ids.size() > kMostNamed ? fmt::format(" and {} more", ids.size() - kMostNamed) : "");
}

}  // namespace gpurota::leader
