// The agent's connection to the leader, made again whenever it is lost.
#pragma once

#include <functional>
#include <memory>
#include <string>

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
  };

  /// What this host remembers of its cluster. Fails if the state directory is another host's.
  static Result<proto::HostRecord> load_record(const Config& config);

  LeaderLink(EventLoop& loop, const Config& config, proto::HostRecord record, Handlers handlers);
  LeaderLink(const LeaderLink&) = delete;

  /// Connects, and from then on stays connected as far as it can.
  void start();

  /// False if there is no leader. Nothing is kept for later: the next Hello says how all jobs stand.
  bool send(const proto::AgentMessage& message);

  /// Why there is no leader.
  [[nodiscard]] const std::string& trouble() const { return trouble_; }

 private:
  Result<> receive(const std::string& payload);
  Result<> welcome(const proto::LeaderMessage& message);
  void drop(const Error& why);

  EventLoop& loop_;
  const Config& config_;
  proto::HostRecord record_;
  Handlers handlers_;
  std::shared_ptr<proto::Connection> connection_;
  bool welcomed_ = false;
  bool has_jobs_ = false;
  std::string trouble_;
  Seconds pause_{};
  Subscription retry_;
};

}  // namespace gpurota::agent
