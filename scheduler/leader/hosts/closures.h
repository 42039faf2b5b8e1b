// Why hosts and GPUs take no new work. Whoever closes a target names a source, and only that source opens it
// again: an operator's `uncordon` does not hide a fault, and a repair does not end an operator's drain.
#pragma once

#include <string>
#include <string_view>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

inline constexpr std::string_view kByOperator = "operator";
/// Whoever asked for it, only an operator lifts it.
inline constexpr std::string_view kByFencing = "fence";

/// At the start, once the hosts are known.
void load_closures(State& state);

/// Replaces what the closure's source had said of that target, durably. A drain begins at the next flush.
/// `since` and `generation` are filled in; they stay as they were if the closure is of the same kind.
void close_target(State& state, Host& host, proto::ClosureEntry closure);
/// `gpu` is a UUID, or empty for the whole host. False if the source had not closed it.
bool open_target(State& state, Host& host, std::string_view gpu, std::string_view source);

/// The host's jobs are known to be dead, or are taken to be. Their stints end as faults, and they go on from
/// their last shared images or start again. The host takes no work until an operator uncordons it.
void fence_host(State& state, Host& host, const std::string& by, const std::string& reason);

/// Null if there is none. An empty `source` stands for any.
const proto::ClosureEntry* find_closure(const Host& host, std::string_view gpu, std::string_view source = {});
inline bool is_fenced(const Host& host) { return find_closure(host, "", kByFencing) != nullptr; }

/// The index that a closed GPU has now, or else had.
uint32_t index_of(const Host& host, const proto::ClosureEntry& closure);
/// `host3`, or `host3:1`.
std::string target_name(const Host& host, const proto::ClosureEntry& closure);
/// `host3 was drained by root (new fan)`.
std::string describe_closure(const Host& host, const proto::ClosureEntry& closure);

}  // namespace gpurota::leader
