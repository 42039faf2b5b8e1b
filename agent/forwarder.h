// Requests that this host has sent to the leader on someone's behalf.
#pragma once

#include <functional>
#include <map>

#include "agent/leader_link.h"
#include "base/unix_socket.h"
#include "proto/cluster.pb.h"

namespace gpurota::agent {

/// Who the kernel says is asking. The names that budgets go by are added when a request is sent.
proto::User describe_user(const Credentials& peer);

proto::Response failure(proto::Failure::Kind kind, const std::string& message);

class Forwarder {
 public:
  using OnResponse = std::function<void(const proto::Response&)>;

  Forwarder(EventLoop& loop, LeaderLink& leader) : loop_(loop), leader_(leader) {}

  /// Calls back once, later: with UNAVAILABLE if there is no leader, or it is lost. To drop the subscription
  /// tells the leader that no answer is needed.
  [[nodiscard]] Subscription ask(proto::Request request, const proto::User& caller, OnResponse on_response);

  void deliver(uint64_t ticket, const proto::Response& response);
  void leader_lost();

 private:
  void send(uint64_t ticket, proto::Request request);
  [[nodiscard]] proto::Response unavailable() const;

  EventLoop& loop_;
  LeaderLink& leader_;
  std::map<uint64_t, OnResponse> waiting_;
  /// How many threads are looking up each user.
  std::map<uid_t, size_t> look_ups_;
  uint64_t last_ticket_ = 0;
};

}  // namespace gpurota::agent
