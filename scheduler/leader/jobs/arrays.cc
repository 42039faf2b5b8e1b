#include "scheduler/leader/jobs/arrays.h"

#include <algorithm>
#include <utility>

#include "proto/arrays.h"
#include "proto/names.h"
#include "scheduler/leader/jobs/dependencies.h"
#include "scheduler/leader/jobs/goals.h"
#include "scheduler/leader/jobs/joint_suspension.h"
#include "scheduler/leader/records/events.h"
#include "scheduler/leader/views/array_views.h"

namespace gpurota::leader {
namespace {

constexpr std::string_view kArrayKind = "array";
constexpr std::string_view kEnvironmentKind = "array-environment";
constexpr std::string_view kVariablePrefix = "GPUROTA_ARRAY_";

int gravity(proto::JobState end) {
  constexpr proto::JobState kRising[] = {proto::STATE_UNKNOWN, proto::STATE_COMPLETED, proto::STATE_CANCELLED,
                                         proto::STATE_TIMEOUT, proto::STATE_FAILED};
  return static_cast<int>(std::ranges::find(kRising, end) - std::begin(kRising));
}

void end_array(State& state, Array& array) {
  const JobId id = array.id();
  array.set_ended(state.wall);
  note_end(state, id, array.awaited());
  array.clear_awaited();
  state.ledger.put_record(kArrayKind, std::to_string(id), array);
  state.ledger.drop_record(kEnvironmentKind, std::to_string(id));
  const proto::JobView view = array_view(state, array);
  announce_array(state, view);
  for (auto [entry, end] = state.waiters.equal_range(id); entry != end; entry = state.waiters.erase(entry)) {
    if (awaits_suspension(entry->second)) {
      state.refuse(entry->second.ticket, fmt::format("job {} ended before it could be suspended", id));
    } else {
      *state.answer(entry->second.ticket).mutable_job() = view;
    }
  }
  state.arrays->live.erase(id);
}

/// A member keeps its place while it is preempted, and gives it up while it is held.
void fill_places(State& state, const Array& array, const std::vector<Job*>& members) {
  const size_t limit = array.shape().limit() > 0 ? array.shape().limit() : members.size();
  size_t taken = 0;
  for (Job* member : members) {
    if (array.shape().limit() > 0 && !member->gated() && is_held(*member) && !member->has_holding()) {
      member->set_gated(true);
      state.touch(*member);
    }
    taken += member->gated() ? 0 : 1;
  }
  if (!array.awaited().empty()) return;
  for (Job* member : members) {
    if (taken >= limit) break;
    if (!member->gated() || is_held(*member)) continue;
    let_into_queue(state, *member);
    ++taken;
  }
}

void answer_suspensions(State& state, const Array& array, const std::vector<Job*>& members) {
  const auto name = [](const Job& job) { return "job " + proto::label_of(job.id(), job.spec()); };
  const auto view = [&] { return array_view(state, array); };
  answer_joint_suspensions(state, {array.id(), "members", name, view}, members);
}

}  // namespace

void load_arrays(State& state) {
  state.arrays = std::make_shared<Arrays>();
  std::set<JobId> ids;
  for (const auto& [id, job] : state.jobs) {
    if (job.spec().has_array()) ids.insert(job.spec().array().job());
  }
  for (const JobId id : ids) {
    std::optional<Array> array = find_array(state, id);
    if (!array || array->ended() != 0) continue;
    state.arrays->live[id] = *std::move(array);
    state.arrays->changed.insert(id);
  }
}

void add_array(State& state, Array array) {
  const JobId id = array.id();
  const proto::JobSpec secrets = take_secrets(*array.mutable_spec());
  state.ledger.put_record(kEnvironmentKind, std::to_string(id), secrets);
  state.arrays->live[id] = std::move(array);
  state.arrays->changed.insert(id);
}

std::optional<Array> find_array(State& state, JobId id) {
  if (state.jobs.contains(id)) return std::nullopt;
  const auto live = state.arrays->live.find(id);
  if (live != state.arrays->live.end()) return live->second;
  return state.ledger.record<Array>(kArrayKind, std::to_string(id));
}

const Array* array_of(const State& state, const Job& job) {
  if (!job.spec().has_array()) return nullptr;
  const auto found = state.arrays->live.find(job.spec().array().job());
  if (found == state.arrays->live.end()) return nullptr;
  const Array& array = found->second;
  // The spec may be a host's word.
  return job.id() > array.id() && job.id() < member_id(array, array.ends().size()) ? &array : nullptr;
}

std::vector<Job*> live_members(State& state, const Array& array) {
  return live_jobs_after(state, array.id(), array.ends().size());
}

void add_array_environment(State& state, const Job& job, proto::JobSpec& spec) {
  const Array* array = array_of(state, job);
  // A member that a restored ledger has learnt of from its host keeps what it was told.
  if (array == nullptr && spec.has_array()) return;
  if (array != nullptr) {
    const auto secrets = state.ledger.record<proto::JobSpec>(kEnvironmentKind, std::to_string(array->id()));
    if (secrets) spec.MergeFrom(*secrets);
  }
  auto& environment = *spec.mutable_environment();
  environment.erase(
      std::remove_if(environment.begin(), environment.end(),
                     [](const std::string& entry) { return entry.starts_with(kVariablePrefix); }),
      environment.end());
  if (array == nullptr) return;
  const auto set = [&](std::string_view name, uint64_t value) {
    spec.add_environment(fmt::format("{}{}={}", kVariablePrefix, name, value));
  };
  set("JOB_ID", array->id());
  set("TASK_ID", spec.array().index());
  set("TASK_COUNT", array->ends().size());
  set("TASK_MIN", array->shape().indices().begin()->first());
  set("TASK_MAX", array->shape().indices().rbegin()->last());
}

void cancel_array(State& state, JobId id, const std::string& reason) {
  Array& array = state.arrays->live.at(id);
  if (!array.cancelled()) array.set_reason(reason);
  array.set_cancelled(true);
  array.set_end(proto::STATE_CANCELLED);
  array.set_exit_code(proto::kExitCancelled);
  state.arrays->changed.insert(id);
  for (Job* member : live_members(state, array)) cancel_job(state, *member, reason);
}

void note_member_end(State& state, const Job& job) {
  if (array_of(state, job) == nullptr) return;
  Array& array = state.arrays->live.at(job.spec().array().job());
  array.mutable_ends()->at(job.id() - member_id(array, 0)) = static_cast<char>(job.state());
  state.arrays->changed.insert(array.id());
  if (!array.cancelled() && gravity(job.state()) > gravity(array.end())) {
    array.set_end(job.state());
    array.set_exit_code(job.exit_code());
    array.set_reason(fmt::format("{}: {}", proto::label_of(job.id(), job.spec()), job.reason()));
  }
  if (array.ends().find('\0') == std::string::npos) end_array(state, array);
}

void tend_arrays(State& state) {
  std::set<JobId> ids = state.arrays->changed;
  for (const JobId id : state.changed) {
    const auto job = state.jobs.find(id);
    if (job != state.jobs.end() && job->second.spec().has_array())
      ids.insert(job->second.spec().array().job());
  }
  for (const JobId id : ids) {
    const auto array = state.arrays->live.find(id);
    if (array == state.arrays->live.end() || array->second.cancelled()) continue;
    const std::vector<Job*> members = live_members(state, array->second);
    fill_places(state, array->second, members);
    answer_suspensions(state, array->second, members);
  }
}

void save_arrays(State& state) {
  for (const JobId id : std::exchange(state.arrays->changed, {})) {
    const auto array = state.arrays->live.find(id);
    if (array != state.arrays->live.end())
      state.ledger.put_record(kArrayKind, std::to_string(id), array->second);
  }
}

}  // namespace gpurota::leader
