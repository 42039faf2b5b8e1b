// The records of repairs. What an entry says is out of service is what its closures close.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

using Repair = proto::RepairEntry;

inline constexpr std::string_view kResetHook = "reset";
inline constexpr std::string_view kRebootHook = "reboot";
inline constexpr std::string_view kTicketHook = "ticket";

/// At the start, once the hosts are known.
Result<> load_repairs(State& state);
/// Call after any change to the host's entries. It is durable, and brings their closures into line.
void save_repairs(State& state, Host& host);
void save_rolling(State& state);
/// For a host that is being removed.
void drop_repairs(State& state, const Host& host);

/// `gpu` is a UUID, or empty for the whole host. The entry is made if there is none, and never moves.
Repair& repair_of(Host& host, const std::string& gpu);
Repair& rolling_entry(const State& state, Host& host);

/// Adds to its history and to the log.
void note(const State& state, const Host& host, Repair& repair, const std::string& what);
void enter(const State& state, const Host& host, Repair& repair, Repair::Stage stage,
           const std::string& what);

inline bool is_open(const Repair& repair) {
  return repair.stage() != Repair::IN_SERVICE && repair.stage() != Repair::SKIPPED;
}
inline bool is_with_agent(const Repair& repair) {
  return repair.stage() == Repair::HOOK || repair.stage() == Repair::BURN_IN;
}
/// The hardware's own word that a GPU is unusable. An operator's check may simply be wrong.
bool is_fatal(const proto::Ailment& ailment);
bool has_hook(const Host& host, std::string_view hook);
/// Whether it has an open entry that is not a rolling drain's.
bool is_ailing(const Host& host);
/// Whether the host, or a GPU of it, is out for a repair or a rolling drain.
bool is_repairing(const Host& host);
/// Whether a rolling drain is still to empty it.
bool awaits_rolling(const Host& host);
bool is_repair_closure(const proto::ClosureEntry& closure);

/// The closure that empties so much for the entry.
proto::ClosureEntry closure_for(const Repair& repair, Repair::Extent extent);
/// What is wrong, or what the rolling drain is for.
std::string cause_of(const Repair& repair);
/// `host3`, or `host3:1`.
std::string name_of(const Host& host, const Repair& repair);

/// A repair counts once, from when it has ended or has been left to a person. Rolling drains do not count.
void record_outcome(State& state, const Host& host, const Repair& repair);

struct RepairCounts {
  uint64_t repairs = 0;
  uint64_t by_person = 0;
};

/// Of those that began at or after `since` and before `until`, in Unix seconds. They are kept for 400 days.
RepairCounts count_repairs(State& state, double since, double until = policy::kNever.count());

}  // namespace gpurota::leader
