// Counting where each job's time goes, and the cluster's. docs/goodput.md has the definitions.
#pragma once

#include <array>
#include <vector>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// Books a span of the job's time to it and to the cluster. A `sign` of -1 takes it back.
void count_span(State& state, Job& job, const policy::Span& span, int sign = 1);

/// Call when the stint of the job's latest grant has ended and been charged, before it becomes `last_stint`.
void count_stint(State& state, Job& job, const proto::Stint& stint, policy::Time acquired,
                 const std::vector<policy::UsageRecord>& charges);
/// The job has lost work while it waited, so the rest of that wait is down to a fault.
void count_setback(State& state, Job& job);
/// Call as the job ends, while it still has its holding and its images.
void count_end(State& state, Job& job);
/// Catches up with the jobs that have changed and with the cluster's size, and writes what is new.
void tend_goodput(State& state);

/// What a job that has not ended has done and is not yet booked. Some are empty.
std::array<policy::Span, 4> open_spans(const State& state, const Job& job);
/// With the wait or the stint that is under way.
proto::Goodput goodput_of(const State& state, const Job& job);
void add_goodput(proto::Goodput& sum, const proto::Goodput& more);
Result<> show_goodput(State& state, Ticket ticket, const proto::AskGoodput& request);

}  // namespace gpurota::leader
