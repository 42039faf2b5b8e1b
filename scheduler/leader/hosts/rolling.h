// Rolling drains: whose turn it is. The repair loop takes each host through its hook.
#pragma once

#include <string>
#include <vector>

#include "scheduler/leader/hosts/repair_book.h"

namespace gpurota::leader {

/// Begins one, or takes up the latest again if it has the same hosts and hook and is not complete. Returns
/// remarks for the operator.
Result<std::vector<std::string>> start_rolling(State& state, const std::vector<Host*>& hosts,
                                               const proto::RepairCommand& command, const std::string& by);

/// Hosts whose hook has not begun go back into service.
void stop_rolling(State& state, const std::string& why);

/// Begins the hosts whose turn has come. Returns whether any still waits.
bool roll_on(State& state);

/// Whether it has a host that it is still to finish.
bool is_rolling(const State& state);

/// Why a queued host is passed over for now. Empty if it is not.
std::string why_passed_over(const Host& host);

}  // namespace gpurota::leader
