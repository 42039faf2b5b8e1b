// Carries logs and terminals between a client's host and a job's host. It decides who may open one, and sees
// to it that no sender outruns its credit, but reads no frame and keeps none.
#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <string>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

void close_stream(State& state, ConnectionId connection, uint64_t stream, proto::Failure::Kind kind,
                  const std::string& why);

class Relay {
 public:
  void receive(State& state, ConnectionId connection, const proto::StreamChunk& chunk);
  /// Closes the far end of each of its streams.
  void disconnected(State& state, ConnectionId connection);

 private:
  struct End {
    ConnectionId connection = 0;
    uint64_t stream = 0;
    auto operator<=>(const End&) const = default;
  };
  struct Route {
    End far;
    /// What this end may still send.
    int64_t credit = 0;
  };

  void open(State& state, End near, const proto::Request& request);
  void join(End near, End far);
  /// Forgets the stream that `end` belongs to, and returns its far end.
  End forget(End end);

  std::map<End, Route> routes_;
  std::map<ConnectionId, size_t> streams_;
  uint64_t last_stream_ = 0;
};

}  // namespace gpurota::leader
