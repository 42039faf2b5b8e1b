// What stands between connections and the service: who is on each, what they may ask, and whether they are
// still there. Like the service, it has no sockets and no clocks.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "scheduler/leader/connections/access.h"
#include "scheduler/leader/connections/enrolments.h"
#include "scheduler/leader/connections/leases.h"
#include "scheduler/leader/service.h"

namespace gpurota::leader {

class Gateway {
 public:
  struct Outcome {
    Output output;
    /// Each is the last message of its connection.
    std::vector<std::pair<ConnectionId, proto::CertificateAnswer>> certificates;
  };

  /// `config` may change between calls.
  Gateway(const Config& config, Service service, Moment now);

  Result<net::Authority> authority() { return enrolments_.authority(); }

  State& state(Moment now) { return service_.state(now); }

  /// An agent has come through the leader's own socket. Ids must rise.
  void connected_locally(ConnectionId connection);
  /// One has come over TLS. After a failure the connection is not known here.
  Result<> connected(ConnectionId connection, const std::optional<net::CertificateFacts>& shown, Moment now);
  void receive(ConnectionId connection, proto::AgentMessage message, Moment now);
  void disconnected(ConnectionId connection, Moment now);

  void certify(ConnectionId connection, const proto::CertificateRequest& request,
               const std::optional<net::CertificateFacts>& shown, Moment now);

  /// Call it every second. Silence is counted in these calls, so a leader that was stopped blames no host.
  void tick(Moment now);
  void save_progress(Moment now) { service_.save_progress(now); }
  [[nodiscard]] Outcome flush(Moment now);

 private:
  struct Peer {
    Origin origin;
    bool greeted = false;
    /// The first release's agents never ping, and may be silent for ever.
    bool pings = false;
    int silent_ticks = 0;
  };
  struct HeldFence {
    Ticket ticket;
    proto::AgentMessage message;
  };

  /// True if the service is to have the message.
  bool screen(State& state, ConnectionId connection, Peer& peer, proto::AgentMessage& message, Moment now);
  Result<bool> screen_request(State& state, Ticket ticket, const Peer& peer, proto::AgentMessage& message,
                              Moment now);
  [[nodiscard]] Result<> check_queue(State& state, const proto::Request& request) const;
  [[nodiscard]] bool awaits_lease(const State& state, const proto::HostOrder& order) const;
  void withhold_for_fences(bool on);
  void release_fences(State& state, Moment now);
  void dismiss(ConnectionId connection, const std::string& why, Moment now);
  void dismiss_remote(const std::string& host, const std::string& why, Moment now);

  const Config& config_;
  Service service_;
  Enrolments enrolments_;
  Leases leases_;
  std::map<ConnectionId, Peer> peers_;
  /// By host: the last to have been made of those that have brought a Hello.
  std::map<std::string, ConnectionId> latest_connections_;
  /// Orders to fence hosts whose leases have not run out.
  std::vector<HeldFence> fences_;
  std::vector<std::pair<ConnectionId, proto::CertificateAnswer>> certificates_;
};

}  // namespace gpurota::leader
