#include "scheduler/leader/views/array_views.h"

#include <algorithm>
#include <map>

#include "proto/arrays.h"
#include "proto/names.h"
#include "scheduler/leader/jobs/dependencies.h"
#include "scheduler/leader/views/state_counts.h"
#include "scheduler/leader/views/views.h"

namespace gpurota::leader {
namespace {

using ByState = std::map<proto::JobState, proto::Indices>;

ByState members_by_state(State& state, const Array& array) {
  const proto::Indices indices = proto::indices_in(array.shape().indices()).value_or({});
  ByState members;
  for (size_t position = 0; position < indices.size(); ++position) {
    auto shown = static_cast<proto::JobState>(array.ends().at(position));
    const auto live = state.jobs.find(member_id(array, position));
    if (!proto::has_ended(shown) && live != state.jobs.end()) shown = shown_state(state, live->second);
    members[shown].push_back(indices[position]);
  }
  return members;
}

StateCounts counts_of(const ByState& members) {
  StateCounts counts;
  for (const auto& [state, indices] : members) counts[state] = indices.size();
  return counts;
}

}  // namespace

proto::JobView array_view(State& state, const Array& array) {
  proto::JobView view;
  view.set_id(array.id());
  *view.mutable_spec() = array.spec();
  view.set_submitted(array.submitted());
  view.set_ended(array.ended());
  view.set_allocated(array.spec().min_runtime_s() > 0 &&
                     funded_accounts(state).contains(array.spec().account()));
  *view.mutable_awaited() = array.awaited();
  *view.mutable_array()->mutable_shape() = array.shape();
  const ByState members = members_by_state(state, array);
  for (const auto& [shown, indices] : members) {
    proto::ArrayView::Members& some = *view.mutable_array()->add_members();
    some.set_state(shown);
    *some.mutable_indices() = proto::ranges_of(indices);
  }
  view.set_reason(describe_counts(counts_of(members), "member"));
  if (array.ended() != 0) {
    view.set_state(array.end());
    view.set_exit_code(array.exit_code());
    if (array.end() != proto::STATE_COMPLETED) view.set_reason(array.reason() + "; " + view.reason());
    return view;
  }
  view.set_state(joint_state(counts_of(members)));
  view.set_held(
      std::ranges::all_of(live_members(state, array), [](const Job* job) { return is_held(*job); }));
  if (!array.awaited().empty()) *view.mutable_reason() += "; " + why_awaiting(state, array.awaited());
  return view;
}

Spokesman spokesman_for(State& state, const Array& array) {
  const std::vector<Job*> members = live_members(state, array);
  if (members.empty()) return {};
  const auto waiting =
      std::ranges::find_if(members, [](const Job* job) { return !job->has_holding() && !is_held(*job); });
  const Job& chosen = waiting != members.end() ? **waiting : *members.front();
  return {chosen.id(),
          fmt::format("{}; {}: ", describe_counts(counts_of(members_by_state(state, array)), "member"),
                      proto::label_of(chosen.id(), chosen.spec()))};
}

std::string holders_of_places(State& state, const Job& member) {
  const Array* array = array_of(state, member);
  if (array == nullptr) return "";
  std::vector<JobId> holders;
  for (const Job* job : live_members(state, *array)) {
    if (!job->gated()) holders.push_back(job->id());
  }
  return name_some(state, {holders.begin(), holders.end()});
}

}  // namespace gpurota::leader
