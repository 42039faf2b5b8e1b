// Logs and terminals: those that this host's clients have open, and those that it serves to clients anywhere.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "agent/cluster/forwarder.h"
#include "agent/host/host.h"
#include "agent/streams/log_servers.h"
#include "agent/streams/stream.h"
#include "agent/terminal/terminals.h"
#include "proto/connection.h"

namespace gpurota::agent {

/// Used only on the loop's thread.
class Streams {
 public:
  Streams(EventLoop& loop, const Host& host, LeaderLink& leader, Forwarder& forwarder, Terminals& terminals)
      : loop_(loop), host_(host), leader_(leader), forwarder_(forwarder), terminals_(terminals) {}

  /// Takes over a client's connection, which gets the Response and then the stream's frames.
  void open(std::shared_ptr<proto::Connection> client, const proto::User& caller,
            const proto::Request& request);

  void receive(const proto::StreamChunk& chunk);
  void leader_lost();
  void job_changed(uint64_t job);

 private:
  /// It joins two of the first three.
  struct Junction {
    /// To a client, or to a log's server.
    std::shared_ptr<proto::Connection> connection;
    std::optional<Stream> stream;
    std::shared_ptr<Terminals::Attachment> terminal;

    /// For a client's.
    std::optional<uid_t> user;
    bool answered = false;
    /// The wait for the caller's names, or for a client to read its last frames.
    Subscription pending;
    bool ending = false;
  };

  proto::Connection::Handlers handlers_for(uint64_t id);
  void start_stream(uint64_t id);
  void call_leader(uint64_t id, const proto::Request& request);
  void serve(uint64_t id, const proto::StreamChunk& opening);
  Result<> attach(uint64_t id, const proto::User& caller, const proto::OpenStream& request);
  void from_connection(uint64_t id, const std::string& frame);
  void from_terminal(uint64_t id, const std::string& frame);
  void from_stream(uint64_t id, const std::string& frame);
  void drained(uint64_t id);
  /// The leader has closed it.
  void wind_down(uint64_t id, const proto::Failure& why);
  void end(uint64_t id, const proto::Failure* why = nullptr);

  EventLoop& loop_;
  const Host& host_;
  LeaderLink& leader_;
  Forwarder& forwarder_;
  Terminals& terminals_;
  LogServers log_servers_{loop_};
  /// By the stream's number: odd for this host's clients, and even for those that the leader sends.
  std::map<uint64_t, Junction> junctions_;
  std::map<uid_t, size_t> open_by_user_;
  uint64_t next_id_ = 1;
};

}  // namespace gpurota::agent
