// Requests that this host has sent to the leader on someone's behalf.
#pragma once

#include <functional>
#include <map>

#include "agent/cluster/leader_link.h"
#include "base/unix_socket.h"
#include "proto/cluster.pb.h"

namespace gpurota::agent {

/// Who the kernel says is asking. The names that budgets go by are added when a request is sent.
proto::User describe_user(const Credentials& peer);

proto::Response failure(proto::Failure::Kind kind, const std::string& message);

class Forwarder {
 public:
  using OnResponse = std::function<void(const proto::Response&)>;
  using OnNamed = std::function<void(const proto::Request&)>;

  Forwarder(EventLoop& loop, LeaderLink& leader) : loop_(loop), leader_(leader) {}

  /// Calls back once, later: with UNAVAILABLE if there is no leader, or it is lost. To drop the subscription
  /// tells the leader that no answer is needed.
  [[nodiscard]] Subscription ask(proto::Request request, const proto::User& caller, OnResponse on_response);

  /// Hands the request back, later, with its caller's names filled in; or fails as `ask` does.
  [[nodiscard]] Subscription name_caller(proto::Request request, const proto::User& caller, OnNamed on_named,
                                         OnResponse on_failure);

  void deliver(uint64_t ticket, const proto::Response& response);
  void leader_lost();

  /// The answer while there is no leader.
  [[nodiscard]] proto::Response unavailable() const;

 private:
  /// One user's requests. They go to the leader a few at a time, so a flood delays only its own user.
  struct Lane {
    /// By ticket: those that wait for the user's names, or for their turn.
    std::map<uint64_t, proto::Request> queued;
    /// How many are sent, and cost the leader work until they are answered.
    size_t under_way = 0;
    bool looking_up = false;
    /// The outcome of the last look-up, and until when it will do.
    proto::User named;
    Seconds named_until{};
  };
  struct Asked {
    uid_t uid = 0;
    OnResponse on_response;
    OnNamed on_named;
  };

  void advance(uid_t uid);
  void look_up(Lane& lane, const proto::User& user);
  void send(uint64_t ticket, proto::Request request);
  void abandon(uint64_t ticket);

  EventLoop& loop_;
  LeaderLink& leader_;
  std::map<uint64_t, Asked> waiting_;
  std::map<uid_t, Lane> lanes_;
  /// Whose lane each ticket that is under way belongs to, even once its client has gone.
  std::map<uint64_t, uid_t> under_way_;
  uint64_t last_ticket_ = 0;
};

}  // namespace gpurota::agent
