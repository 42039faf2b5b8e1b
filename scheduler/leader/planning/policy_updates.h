// Telling the policy how things stand: change by change, or all anew from the ledger.
#pragma once

#include "scheduler/leader/state.h"

namespace gpurota::leader {

void tell_switching_cost(State& state, const Job& job);
void tell_suspension(State& state, const Job& job);
void tell_mobility(State& state, const Job& job);
void tell_hold(State& state, const Job& job);
void tell_host(State& state, const Host& host);
void tell_budgets(State& state);

/// Makes a new policy from the ledger and the records in memory.
void rebuild_policy(State& state);
/// The same if it is off, and enough time has passed since the last to keep the cost small.
void refresh_policy(State& state);
void save_owed(State& state);

}  // namespace gpurota::leader
