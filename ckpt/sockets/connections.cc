#include "ckpt/sockets/connections.h"

#include <netinet/tcp.h>

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "base/process.h"
#include "ckpt/procfs.h"
#include "ckpt/sockets/tcp_repair.h"

namespace gpurota::ckpt {

namespace {

using proto::TcpConnection;

/// It is all held in memory, and in the manifest.
constexpr size_t kMostInFlight = size_t{64} << 20;

void describe(const InetSocket& socket, int fd, proto::TcpEnd& end) {
  end.set_pid(pid_in_job(socket.pid));
  end.set_fd(socket.number);
  *end.mutable_endpoint() = socket.local.saved();
  end.set_finished(has_finished(fd));
}

class Saver {
 public:
  Saver(const std::vector<InetSocket>& sockets, proto::Dependencies& saved) : saved_(saved) {
    for (const InetSocket& socket : sockets) {
      if (socket.datagram || socket.state == TCP_SYN_SENT) continue;
      if (socket.state == TCP_LISTEN) {
        listeners_.push_back(&socket);
      } else if (socket.peer && socket.state != TCP_CLOSE) {
        connected_[{socket.local, *socket.peer}] = &socket;
      } else {
        closed_.push_back(&socket);
      }
    }
  }

  Result<> run() {
    for (const auto& [ends, socket] : connected_) {
      const auto mate = connected_.find({ends.second, ends.first});
      if (mate == connected_.end()) {
        TRY(save_lone(*socket, ends.second));
      } else if (ends.first < ends.second) {
        TRY(save_pair(*socket, *mate->second));
      }
    }
    for (const InetSocket* socket : closed_) TRY(save_ended(*socket));
    for (const auto& [listener, callers] : queues_) TRY(save_queue(*listener, callers));
    return {};
  }

 private:
  struct Caller {
    const InetSocket* socket;
    Endpoint called;
    bool has_written;
  };

  Result<> keep(TcpConnection connection) {
    in_flight_ += connection.first().unread().size() + connection.second().unread().size();
    if (in_flight_ > kMostInFlight)
      return fail("its TCP connections have over {} MiB in flight", kMostInFlight >> 20);
    *saved_.add_connections() = std::move(connection);
    return {};
  }

  Result<> save_pair(const InetSocket& first, const InetSocket& second) {
    const Fd a = TRY(first.borrow());
    const Fd b = TRY(second.borrow());
    TcpConnection connection;
    describe(first, a.get(), *connection.mutable_first());
    describe(second, b.get(), *connection.mutable_second());
    connection.mutable_first()->set_unread(TRY(peek_in_flight(b.get(), a.get())));
    connection.mutable_second()->set_unread(TRY(peek_in_flight(a.get(), b.get())));
    return keep(std::move(connection));
  }

  /// Whoever the peer was, the job gets to read its last words.
  Result<> save_ended(const InetSocket& socket) {
    const Fd fd = TRY(socket.borrow());
    if (!peer_has_finished(fd.get())) return {};
    TcpConnection connection;
    connection.set_kind(TcpConnection::ENDED);
    describe(socket, fd.get(), *connection.mutable_first());
    connection.mutable_first()->set_unread(TRY(peek_unread(fd.get())));
    return connection.first().unread().empty() ? Result<>() : keep(std::move(connection));
  }

  /// The job holds only this end. The other is outside, was closed, or has not been accepted.
  Result<> save_lone(const InetSocket& socket, const Endpoint& peer) {
    if (!table_) table_ = tcp_table();
    const auto other = std::find_if(table_->begin(), table_->end(), [&](const TcpEntry& entry) {
      return entry.local == peer && entry.peer == socket.local && !entry.has_holder;
    });
    if (other == table_->end()) return save_ended(socket);
    const Fd fd = TRY(socket.borrow());
    if (other->state == TCP_ESTABLISHED || other->state == TCP_CLOSE_WAIT) {
      const auto listener = std::find_if(listeners_.begin(), listeners_.end(), [&](const InetSocket* l) {
        return l->local == peer || (l->local.is_wildcard() && l->local.port == peer.port &&
                                    (peer.is_ipv4() ? !l->ipv6_only : l->ipv6));
      });
      if (listener != listeners_.end()) queues_[*listener].push_back({&socket, peer, other->unread > 0});
      return {};
    }
    // What a closed socket has left to send can be had only by receiving it.
    if (!receive_the_rest(fd.get()))
      return fail("{} is still being sent data over a closed TCP connection", describe_process(socket.pid));
    return save_ended(socket);
  }

  static Result<TcpConnection> unaccepted(const Caller& caller) {
    const Fd fd = TRY(caller.socket->borrow());
    TcpConnection connection;
    connection.set_kind(TcpConnection::UNACCEPTED);
    describe(*caller.socket, fd.get(), *connection.mutable_first());
    *connection.mutable_second()->mutable_endpoint() = caller.called.saved();
    return connection;
  }

  /// What a caller has written can be read only by accepting its connection, so that is then made again.
  Result<> save_queue(const InetSocket& listener, const std::vector<Caller>& callers) {
    if (std::none_of(callers.begin(), callers.end(), [](const Caller& c) { return c.has_written; })) {
      for (const Caller& caller : callers) TRY(keep(TRY(unaccepted(caller))));
      return {};
    }
    const Fd queue = TRY(listener.borrow());
    // For a listener, this is the length of its queue.
    if (tcp_info_of(queue.get()).tcpi_unacked != callers.size()) {
      return fail("{} has yet to accept connections from both inside and outside the job on port {}",
                  describe_process(listener.pid), listener.local.port);
    }
    for (size_t left = callers.size(); left > 0 && wait_readable(queue.get(), {}); --left) {
      const Fd accepted(::accept4(queue.get(), nullptr, nullptr, SOCK_CLOEXEC));
      const auto from = peer_endpoint(accepted.get());
      const auto caller = std::find_if(callers.begin(), callers.end(),
                                       [&](const Caller& c) { return c.socket->local == from; });
      if (caller == callers.end()) return fail("the queue of its port {} has changed", listener.local.port);
      const Fd fd = TRY(caller->socket->borrow());
      TcpConnection connection = TRY(unaccepted(*caller));
      connection.mutable_second()->set_unread(TRY(peek_in_flight(fd.get(), accepted.get())));
      TRY(redial(fd.get(), caller->called));
      TRY(resend(fd.get(), connection.second().unread(), connection.first().finished()));
      TRY(keep(std::move(connection)));
    }
    return {};
  }

  proto::Dependencies& saved_;
  std::map<std::pair<Endpoint, Endpoint>, const InetSocket*> connected_;
  std::vector<const InetSocket*> listeners_;
  std::vector<const InetSocket*> closed_;
  std::map<const InetSocket*, std::vector<Caller>> queues_;
  std::optional<std::vector<TcpEntry>> table_;
  size_t in_flight_ = 0;
};

Endpoint any_port_like(const Endpoint& endpoint) {
  Endpoint loopback = endpoint.on_loopback();
  loopback.port = 0;
  return loopback;
}

Result<> rejoin_pair(const TcpConnection& connection, int first, int second) {
  Endpoint a = Endpoint::from(connection.first().endpoint());
  Endpoint b = Endpoint::from(connection.second().endpoint());
  if (!a.is_local() || !b.is_local() || !claim_connection(a, b) || !claim_connection(b, a))
    a = b = any_port_like(a);
  TRY(join_sockets(first, a, second, b));
  TRY(resend(first, connection.second().unread(), connection.first().finished()));
  return resend(second, connection.first().unread(), connection.second().finished());
}

Result<> replay_ended(const proto::TcpEnd& end, int socket) {
  const Endpoint at = any_port_like(Endpoint::from(end.endpoint()));
  const Fd stand_in = new_tcp_socket(at);
  TRY(join_sockets(socket, at, stand_in.get(), at));
  TRY(resend(stand_in.get(), end.unread(), true));
  if (!receive_the_rest(socket)) return fail("cannot put back what a TCP connection had received");
  return resend(socket, {}, end.finished());
}

}  // namespace

Result<> save_connections(const std::vector<InetSocket>& sockets, proto::Dependencies& saved) {
  return Saver(sockets, saved).run();
}

Result<> rejoin_connections(const proto::Dependencies& saved, pid_t init) {
  if (saved.connections().empty()) return {};
  std::map<pid_t, pid_t> here;
  for (const pid_t pid : process_family(init)) here[pid_in_job(pid)] = pid;
  const auto borrow = [&](const proto::TcpEnd& end) { return borrow_descriptor(here[end.pid()], end.fd()); };
  for (const TcpConnection& connection : saved.connections()) {
    const Fd first = TRY(borrow(connection.first()));
    if (connection.kind() == TcpConnection::JOINED) {
      const Fd second = TRY(borrow(connection.second()));
      TRY(rejoin_pair(connection, first.get(), second.get()));
    } else if (connection.kind() == TcpConnection::ENDED) {
      TRY(replay_ended(connection.first(), first.get()));
    } else {
      const Endpoint listener = Endpoint::from(connection.second().endpoint());
      TRY(redial(first.get(), listener.is_local() ? listener : listener.on_loopback()));
      TRY(resend(first.get(), connection.second().unread(), connection.first().finished()));
    }
  }
  return {};
}

}  // namespace gpurota::ckpt
