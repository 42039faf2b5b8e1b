// Between the leader's records and the policy: telling it how things stand, and carrying out what it decides.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// What jobs and charge rates are matched against.
std::string type_of(const proto::Gpu& gpu);
/// Whether an adopted job must have this very GPU.
bool names_gpu(const proto::JobSpec& spec, const std::string& uuid);
/// Whether the job's type, and the GPUs that it names if any, allow this one.
bool is_asked_for(const proto::Gpu& gpu, const proto::JobSpec& spec);

policy::JobSpec policy_spec(const State& state, const Job& job);
std::optional<policy::Suspension> suspension_of(const State& state, const Job& job);

/// The charged parts of the first `held` of the job's current stint, had it been acquired at `acquired`.
std::vector<policy::UsageRecord> charges_of(const Job& job, policy::Time acquired, Seconds held);

void tell_switching_cost(State& state, const Job& job);
void tell_mobility(State& state, const Job& job);
void tell_hold(State& state, const Job& job);
void tell_host(State& state, const Host& host);
void tell_budgets(State& state);
/// Takes what a host says of itself on a new connection.
void update_host(State& state, Host& host, const proto::Hello& hello);
/// Call once a host has come, gone, or changed what it is like.
void note_host_change(State& state);
void update_status(State& state, Host& host, const proto::HostStatus& status);

/// Makes a new policy from the ledger and the records in memory.
void rebuild_policy(State& state);
/// The same if it is off, and enough time has passed since the last to keep the cost small.
void refresh_policy(State& state);
void save_owed(State& state);

/// Carries out the policy's decisions, and returns when to call again.
policy::Time decide(State& state);

}  // namespace gpurota::leader
