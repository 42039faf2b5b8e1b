// The agent's connection to whichever leader is active, made again whenever it is lost.
#pragma once

#include <sys/types.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agent/cluster/membership.h"
#include "agent/config.h"
#include "proto/cluster.pb.h"
#include "proto/connection.h"
#include "proto/job_directory.pb.h"

namespace gpurota::agent {

class LeaderLink {
 public:
  struct Handlers {
    std::function<proto::Hello()> hello;
    std::function<void(const proto::Assignment&)> on_assignment;
    std::function<void(const proto::ForwardedResponse&)> on_response;
    std::function<void()> on_lost;
    std::function<void(const proto::StreamChunk&)> on_stream;
    std::function<void(const proto::Upcoming&)> on_upcoming;
    /// Puts the lease into force. The Pong's time is `time_since_boot`.
    std::function<Result<>(const proto::Pong&)> on_lease;
    std::function<void(const proto::RepairOrder&)> on_repair;
  };

  /// What this host remembers of its cluster. Fails if the state directory is another host's.
  static Result<proto::HostRecord> load_record(const Config& config);

  LeaderLink(EventLoop& loop, const Config& config, proto::HostRecord record, Handlers handlers);
  LeaderLink(const LeaderLink&) = delete;

  /// Connects, and from then on stays connected as far as it can.
  void start();

  /// False if there is no leader. Nothing is kept for later: the next Hello says how all jobs stand.
  bool send(const proto::AgentMessage& message);

  [[nodiscard]] bool has_leader() const { return talk_.welcomed; }
  /// Why there is no leader.
  [[nodiscard]] std::string trouble() const;

 private:
  /// One place where a leader may be.
  struct Route {
    std::string name;
    /// Absent for a Unix socket.
    std::optional<net::Address> address;
    /// A try under way, or the pause before one.
    Subscription attempt;
    Seconds pause{};
    std::string trouble;
  };
  /// What is known of the present connection.
  struct Talk {
    std::shared_ptr<proto::Connection> connection;
    Route* route = nullptr;
    bool welcomed = false;
    bool has_jobs = false;
    /// The first release's leader never answers a Ping, and may be silent for ever.
    bool expects_pongs = false;
    bool has_pong = false;
    std::optional<double> unanswered_ping;
    int silent_ticks = 0;
  };

  void choose_routes();
  void search();
  void call_off_search();
  void dial(Route& route);
  [[nodiscard]] Result<Fd> connect_locally(const std::string& path) const;
  void retry(Route& route, const Error& why, Seconds longest_pause);
  void adopt(Route& route, std::unique_ptr<proto::Transport> transport);
  Result<> receive(const std::string& payload);
  Result<> welcome(const proto::LeaderMessage& message);
  Result<> take_pong(const proto::Pong& pong);
  void ping();
  void tick();
  void renew_certificate();
  void drop(const Error& why);

  EventLoop& loop_;
  const Config& config_;
  proto::HostRecord record_;
  Handlers handlers_;
  std::optional<uid_t> leader_uid_;
  Membership membership_;
  std::vector<Route> routes_;
  /// A renewal may have brought other addresses.
  bool routes_are_stale_ = false;
  Talk talk_;
  size_t renewals_ = 0;
  Subscription ticker_;
};

}  // namespace gpurota::agent
