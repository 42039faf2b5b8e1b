// The service on an event loop: sockets, TLS and clocks. It listens only while it leads.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/event_loop.h"
#include "proto/connection.h"
#include "proto/net/tls.h"
#include "scheduler/leader/connections/doorstep.h"
#include "scheduler/leader/connections/gateway.h"
#include "scheduler/leader/records/tally.h"

namespace gpurota::leader {

class Server {
 public:
  /// `on_failure` is called, once the server has stopped, when the ledger has failed.
  Server(EventLoop& loop, const Config& config, std::function<void(const Error&)> on_failure);
  Server(const Server&) = delete;
  ~Server() { stop(); }

  /// Opens the Unix socket and the ports.
  Result<> start(Service service);
  /// Closes those and every connection, and drops the service.
  void stop();
  [[nodiscard]] bool is_serving() const { return gateway_.has_value(); }

  /// Calls `look`, and then commits. What it saw may be told to anyone only if this returns true, which it
  /// never does on a standby.
  [[nodiscard]] bool inspect(const std::function<void(State&)>& look);

  /// Writes what is in memory only, for an orderly exit.
  void save();

 private:
  struct Link {
    /// Where it is from, for the log.
    std::string address;
    /// Its handshake, and then the deadline for an enrolment.
    Subscription opening;
    std::shared_ptr<proto::Connection> connection;
  };

  Result<> listen();
  Result<net::Tls> tls();
  void accept_local(Fd socket);
  void accept_remote(Fd socket);
  void open(ConnectionId id, net::Session session);
  void open_for_agent(ConnectionId id, std::unique_ptr<proto::Transport> transport);
  void open_for_enrolment(ConnectionId id, net::Session session);
  void complain(const std::string& address, const std::string& why);
  void refuse(ConnectionId id, const Error& why);
  void drop(ConnectionId id);
  void tick();
  void flush_soon();
  void flush();

  EventLoop& loop_;
  const Config& config_;
  std::function<void(const Error&)> on_failure_;
  /// Outlives each service.
  Tally tally_;
  std::optional<Gateway> gateway_;
  std::optional<net::Tls> tls_;
  std::map<ConnectionId, Link> links_;
  Doorstep doorstep_;
  ConnectionId last_connection_ = 0;
  /// Since the last tick.
  size_t complaints_ = 0;
  bool flush_is_due_ = false;
  Subscription timer_;
  Subscription ticker_;
  std::list<proto::Listener> listeners_;
};

}  // namespace gpurota::leader
