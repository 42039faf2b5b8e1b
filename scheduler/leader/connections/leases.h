// How long each host's jobs may run without word from a leader, and so when a silent host is surely still.
//
// A lease is sent only after a commit that followed its Ping. A leader that has been replaced cannot commit,
// so every lease of an earlier leader began before this one did, whatever their clocks say.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proto/enrolment.pb.h"
#include "scheduler/leader/state.h"

namespace gpurota::leader {

class Leases {
 public:
  explicit Leases(State& state);

  /// The host has made a new connection.
  void greeted(State& state, const std::string& host);
  /// An agent pings again only once it has put the last Pong into force, so this confirms that one.
  void pinged(State& state, const std::string& host, ConnectionId connection, double sent_s, Seconds length);
  /// Answers the pings that are due, and returns when the rest will be. Call it just before a flush.
  policy::Time grant(State& state, Seconds length);

  /// When the host's last lease has surely run out; in the past if it has none.
  [[nodiscard]] policy::Time end_of(const std::string& host) const;
  /// While this is on, the host's lease is ended and not renewed.
  void withhold(const std::string& host, bool on);

  /// Call it every second. Names the hosts that are known to have stopped, and whose jobs wait for that.
  std::vector<std::string> lapsed(const State& state, Seconds length);

 private:
  struct Lease {
    /// As in the ledger; absent if it has no record.
    std::optional<proto::LeaseEntry> entry;
    policy::Time end{};
    /// Of the last Pong on its present connection.
    std::optional<Seconds> answered;
    bool withheld = false;
  };
  struct Ping {
    ConnectionId connection = 0;
    double sent_s = 0;
  };

  void answer(State& state, const std::string& host, Ping ping, Seconds length);
  void record(State& state, const std::string& host, Seconds length, bool confirmed);

  std::map<std::string, Lease> leases_;
  std::map<std::string, Ping> unanswered_;
  policy::Time next_grant_{};
  policy::Time last_look_{};
  /// No host is given up before this, since the fault may have been the leader's own.
  policy::Time doubt_until_{};
};

}  // namespace gpurota::leader
