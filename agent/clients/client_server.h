// Serves the command line on the agent's socket: learns from the kernel who is asking, and passes the
// request on to the leader.
#pragma once

#include <map>
#include <memory>

#include "agent/host/host.h"
#include "proto/client.pb.h"
#include "proto/connection.h"

namespace gpurota::agent {

class Core;
class Streams;

class ClientServer {
 public:
  ClientServer(EventLoop& loop, const Host& host, Fd listener, Core& core, Streams& streams);

 private:
  struct Client {
    std::shared_ptr<proto::Connection> connection;
    proto::User user;
    /// A client has one request at a time.
    Subscription asking;
    bool awaits_diagnosis = false;
    /// Runs until its first request.
    Subscription first_request;
  };

  /// What one user's connections hold together.
  struct Share {
    size_t connections = 0;
    std::shared_ptr<int64_t> bytes_left;
  };

  void accept(Fd socket);
  [[nodiscard]] Result<> check_room(uid_t uid) const;
  void receive(uint64_t key, const std::string& payload);
  void disconnect(uint64_t key);
  void diagnose_for(Client& client);

  EventLoop& loop_;
  const Host& host_;
  Core& core_;
  Streams& streams_;
  std::map<uint64_t, Client> clients_;
  std::map<uid_t, Share> shares_;
  uint64_t last_key_ = 0;
  bool diagnosing_ = false;
  proto::Listener listener_;
};

}  // namespace gpurota::agent
