// Who may ask what of the leader. This is the only place that decides who is an operator.
#pragma once

#include <cstdint>
#include <string>

#include "base/result.h"
#include "proto/client.pb.h"
#include "scheduler/leader/config.h"

namespace gpurota::leader {

/// To the kernel this id means "leave it as it is", and a supervisor is root.
constexpr uint32_t kNoId = UINT32_MAX;

/// The agent that a request came through.
struct Origin {
  std::string host;
  /// It came over the network, and not through the leader's own socket.
  bool remote = false;
};

/// Sets the caller's `is_operator` to what holds for this one request, or refuses the request.
Result<> authorise(const Config& config, const Origin& origin, proto::Request& request);

}  // namespace gpurota::leader
