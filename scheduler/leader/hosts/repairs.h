// The repair loop: quarantine, drain, hook, burn-in, and back into service. docs/repair.md has the stages.
#pragma once

#include <string>

#include "scheduler/leader/hosts/repair_book.h"

namespace gpurota::leader {

/// After each new `host.status`.
void take_health(State& state, Host& host);
/// The same for the status in a Hello. An order that has not ended is sent again.
void greet_health(State& state, Host& host);

/// Takes every step that is due, and says when to call it again if nothing happens before.
policy::Time tend_repairs(State& state);

/// These leave it to the caller to `save_repairs`.
/// Starts again from the first hook, whatever the limit.
void retry_repair(State& state, Host& host, Repair& repair, const std::string& why);
void clear_repair(State& state, Host& host, Repair& repair, const std::string& why);
void begin_drain(State& state, Host& host, Repair& repair, Repair::Extent extent);

/// What keeps the hook of a draining entry from running. Empty if nothing does.
std::string what_is_in_the_way(const State& state, const Host& host, const Repair& repair);

}  // namespace gpurota::leader
