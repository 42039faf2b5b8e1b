// The service on an event loop: sockets, clocks, and starting over when the ledger fails.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "base/event_loop.h"
#include "proto/connection.h"
#include "scheduler/leader/service.h"

namespace gpurota::leader {

Moment read_clocks();

class Server {
 public:
  /// `service` was opened with `options`.
  Server(EventLoop& loop, Service service, ServiceOptions options, Fd listening);

  /// Writes what is in memory only, for an orderly exit.
  void save();

 private:
  void accept(Fd socket);
  void receive(ConnectionId id, const std::string& payload);
  void drop(ConnectionId id);
  void flush_soon();
  void flush();
  void reopen();

  EventLoop& loop_;
  ServiceOptions options_;
  /// Empty while the ledger cannot be used.
  std::optional<Service> service_;
  std::map<ConnectionId, std::shared_ptr<proto::Connection>> connections_;
  ConnectionId last_connection_ = 0;
  bool flush_is_due_ = false;
  Subscription timer_;
  proto::Listener listener_;
};

}  // namespace gpurota::leader
