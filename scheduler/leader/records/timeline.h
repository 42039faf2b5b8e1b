// The ledger's record of who had each GPU and what was closed, in the order in which those ended. It is only
// for showing: nothing is decided or charged by it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "proto/timeline.pb.h"
#include "scheduler/leader/state.h"

namespace gpurota::leader {

inline constexpr std::string_view kTimelineKind = "timeline";
inline constexpr Seconds kTimelineKept{14 * 86400};

/// Ledger time in microseconds, as keys have it.
using Tick = uint64_t;
Tick tick_of(policy::Time time);
Tick tick_of_key(std::string_view key);
/// Sorts before the keys of that tick, and after those of earlier ones.
std::string timeline_key(Tick tick);

/// At the start, once the last job id is known.
void begin_timeline(State& state);
/// What ended before this was never recorded, or has been dropped.
policy::Time timeline_start(State& state);
void prune_timeline(State& state);

/// The part of a stint that is on one of the hosts of a job which still holds its GPUs.
proto::TimelineStint timeline_stint(const Job& job, const Host& host, const proto::Stint& stint);
proto::TimelineClosure timeline_closure(const Host& host, const proto::ClosureEntry& closure);

void add_stint_to_timeline(State& state, const Job& job, const proto::Stint& stint);
/// The job's last stint has turned out to end in a store.
void add_store_to_timeline(State& state, const Job& job);
void add_closure_to_timeline(State& state, const Host& host, const proto::ClosureEntry& closure);

}  // namespace gpurota::leader
