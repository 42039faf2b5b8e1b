// The hosts that the leader knows, and what each says of itself.
#pragma once

#include <string>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// It names the nearest host that there is.
Error no_such_host(const State& state, const std::string& name);
/// Never null.
Result<Host*> find_host(State& state, const std::string& name);

/// The GPUs of the hosts that take jobs, whether those are open or not.
double capacity_of(const State& state);

/// Fills in the host's `uuids` and `gpus`.
void list_gpus(const State& state, Host& host);
/// Takes what a host says of itself on a new connection.
void update_host(State& state, Host& host, const proto::Hello& hello);
void update_status(State& state, Host& host, const proto::HostStatus& status);
/// Call once a host has come, gone, or changed what it is like.
void note_host_change(State& state);

}  // namespace gpurota::leader
