// Keeping what `gpurota report` is made from, and answering it. docs/report.md has the definitions.
#pragma once

#include <vector>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// Counting begins now if the ledger has none.
void load_activity(State& state);
/// Writes what is new.
void save_activity(State& state);

/// Call after each of the policy's decisions.
void record_levels(State& state);
/// Has the next `save_activity` write the levels so far, which a crash would otherwise lose.
void settle_levels(State& state);

/// A `sign` of -1 takes it back.
void add_span_to_activity(State& state, const Job& job, const policy::Span& span, int sign);
/// Call after `count_stint`, and before the job's record takes the stint in.
void add_stint_to_activity(State& state, const Job& job, const proto::Stint& stint, policy::Time acquired,
                           const std::vector<policy::UsageRecord>& charges);
/// `worth` is in GPUs at the charge rates.
void add_refund_to_activity(State& state, const Job& job, double worth, policy::Time from, policy::Time to);

Result<> show_activity(State& state, Ticket ticket, const proto::AskActivity& request);

}  // namespace gpurota::leader
