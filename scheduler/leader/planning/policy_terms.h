// The leader's records in the policy's terms.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// What jobs and charge rates are matched against.
std::string type_of(const proto::Gpu& gpu);
/// Whether the job's type, and the GPUs that it names if any, allow this one.
bool is_asked_for(const proto::Gpu& gpu, const proto::JobSpec& spec);
/// The policy knows a GPU by its position in `Host::uuids`.
policy::HostGpus positions_of(const Host& host, const Uuids& uuids);

/// Below a second, a switch takes as long as the host's load makes it, and no stint is stretched for that.
Seconds counted_cost(double measured_s);
policy::JobSpec policy_spec(const State& state, const Job& job);
std::optional<policy::Suspension> suspension_of(const State& state, const Job& job);

/// The charged parts of the first `held` of the job's current stint, had it been acquired at `acquired`.
std::vector<policy::UsageRecord> charges_of(const Job& job, policy::Time acquired, Seconds held);

}  // namespace gpurota::leader
