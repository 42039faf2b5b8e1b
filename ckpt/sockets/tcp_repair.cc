#include "ckpt/sockets/tcp_repair.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <array>
#include <climits>

#include "base/process.h"

namespace gpurota::ckpt {

namespace {

constexpr Seconds kLoopbackDeadline{5};
/// SO_BUF_LOCK, which older headers lack.
constexpr int kBufferLock = 72;

/// While this lasts, the socket's queues and sequence numbers can be read and set, and closing it is silent.
class Repair {
 public:
  Repair(int socket, int how_to_leave)
      : socket_(socket),
        how_to_leave_(how_to_leave),
        // Repair mode takes this option over, and leaves it off.
        reuse_(socket_option(socket, SOL_SOCKET, SO_REUSEADDR)),
        entered_(set_socket_option(socket, IPPROTO_TCP, TCP_REPAIR, TCP_REPAIR_ON)) {}
  Repair(const Repair&) = delete;
  ~Repair() {
    (void)select(TCP_NO_QUEUE);
    set_socket_option(socket_, IPPROTO_TCP, TCP_REPAIR, how_to_leave_);
    set_socket_option(socket_, SOL_SOCKET, SO_REUSEADDR, reuse_);
  }

  [[nodiscard]] bool select(int queue) const {
    return entered_ && set_socket_option(socket_, IPPROTO_TCP, TCP_REPAIR_QUEUE, queue);
  }
  /// Just past the end of the selected queue.
  [[nodiscard]] uint32_t sequence() const { return socket_option(socket_, IPPROTO_TCP, TCP_QUEUE_SEQ); }

 private:
  int socket_;
  int how_to_leave_;
  int reuse_;
  bool entered_;
};

/// Lifts the limit on one of a socket's buffers while it lasts.
class Room {
 public:
  Room(int socket, int option)
      : socket_(socket),
        force_(option == SO_SNDBUF ? SO_SNDBUFFORCE : SO_RCVBUFFORCE),
        size_(socket_option(socket, SOL_SOCKET, option)),
        locks_(socket_option(socket, SOL_SOCKET, kBufferLock)) {
    set_socket_option(socket, SOL_SOCKET, force_, INT_MAX / 4);
  }
  Room(const Room&) = delete;
  ~Room() {
    // The kernel doubles what it is given, and stops tuning a size that was set.
    set_socket_option(socket_, SOL_SOCKET, force_, size_ / 2);
    set_socket_option(socket_, SOL_SOCKET, kBufferLock, locks_);
  }

 private:
  int socket_;
  int force_;
  int size_;
  int locks_;
};

size_t queued(int socket, unsigned long which) {
  int bytes = 0;
  return ::ioctl(socket, which, &bytes) == 0 ? bytes : 0;
}

Result<std::string> peek(int socket, size_t most) {
  std::string data(most, '\0');
  const ssize_t size = ::recv(socket, data.data(), data.size(), MSG_PEEK | MSG_DONTWAIT);
  if (size < 0) return fail_errno("cannot read what a TCP connection has in flight");
  data.resize(size);
  return data;
}

bool disconnect(int socket) {
  const sockaddr nowhere{.sa_family = AF_UNSPEC};
  return ::connect(socket, &nowhere, sizeof nowhere) == 0;
}

bool place(const Repair& repair, int socket, const Endpoint& at) {
  constexpr int kFirstSequence = 1;
  for (const int queue : {TCP_SEND_QUEUE, TCP_RECV_QUEUE}) {
    if (!repair.select(queue) || !set_socket_option(socket, IPPROTO_TCP, TCP_QUEUE_SEQ, kFirstSequence))
      return false;
  }
  return local_endpoint(socket).port != 0 || bind_to(socket, at);
}

/// What a handshake over the loopback interface would have agreed on.
bool negotiate(int socket) {
  constexpr uint32_t kWindowScale = 7;
  constexpr uint32_t kLargestSegment = 65476;
  constexpr std::array<tcp_repair_opt, 4> kOptions{{{TCPOPT_SACK_PERMITTED, 0},
                                                    {TCPOPT_WINDOW, kWindowScale | kWindowScale << 16},
                                                    {TCPOPT_TIMESTAMP, 0},
                                                    {TCPOPT_MAXSEG, kLargestSegment}}};
  return ::setsockopt(socket, IPPROTO_TCP, TCP_REPAIR_OPTIONS, kOptions.data(), sizeof kOptions) == 0;
}

}  // namespace

Result<std::string> peek_unread(int socket) {
  pollfd urgent{.fd = socket, .events = POLLPRI};
  if (::poll(&urgent, 1, 0) > 0 && (urgent.revents & POLLPRI) != 0)
    return fail("one of its TCP connections has urgent data that it has not read");
  // Reading an empty queue would use up an error that the holder has yet to see.
  const size_t size = queued(socket, SIOCINQ);
  if (size == 0) return std::string();
  std::string data = TRY(peek(socket, size));
  if (data.size() != size) return fail("cannot read all that a TCP connection has received");
  return data;
}

Result<std::string> peek_in_flight(int writer, int reader) {
  // Left by a supervisor that was killed just below.
  for (const int socket : {writer, reader}) {
    if (socket_option(socket, IPPROTO_TCP, TCP_REPAIR) != 0)
      set_socket_option(socket, IPPROTO_TCP, TCP_REPAIR, TCP_REPAIR_OFF_NO_WP);
  }
  const size_t unacknowledged = queued(writer, SIOCOUTQ);
  if (unacknowledged == 0 || peer_has_finished(reader)) return peek_unread(reader);

  // The kernel goes on moving data, but only one way. So the writer's queue, read first, and the reader's,
  // read second, leave no gap, and their sequence numbers say how far they overlap.
  constexpr size_t kPartlyAcknowledged = size_t{1} << 20;
  std::string unsent;
  uint32_t end = 0;
  {
    const Repair repair(writer, TCP_REPAIR_OFF_NO_WP);
    if (!repair.select(TCP_SEND_QUEUE)) return fail_errno("cannot examine a TCP connection");
    end = repair.sequence() - (has_finished(writer) ? 1 : 0);
    unsent = TRY(peek(writer, unacknowledged + kPartlyAcknowledged));
  }
  const Repair repair(reader, TCP_REPAIR_OFF_NO_WP);
  if (!repair.select(TCP_RECV_QUEUE)) return fail_errno("cannot examine a TCP connection");
  for (;;) {
    const uint32_t received = repair.sequence();
    std::string data = TRY(peek_unread(reader));
    if (repair.sequence() != received) continue;
    const auto missing = static_cast<int32_t>(end - received);
    if (missing <= 0) return data;
    if (static_cast<size_t>(missing) > unsent.size())
      return fail("a TCP connection changed while it was read");
    return data.append(unsent, unsent.size() - missing);
  }
}

bool has_finished(int socket) {
  const int state = tcp_info_of(socket).tcpi_state;
  return state != TCP_ESTABLISHED && state != TCP_CLOSE_WAIT;
}

bool peer_has_finished(int socket) {
  const int state = tcp_info_of(socket).tcpi_state;
  return state == TCP_CLOSE_WAIT || state == TCP_LAST_ACK || state == TCP_CLOSING || state == TCP_CLOSE;
}

bool receive_the_rest(int socket) {
  const Room room(socket, SO_RCVBUF);
  return wait_until(
      [&] {
        // A read, even one that takes nothing away, tells the peer of the room.
        if (queued(socket, SIOCINQ) > 0) (void)peek(socket, 1);
        return peer_has_finished(socket);
      },
      kLoopbackDeadline);
}

bool claim_connection(const Endpoint& first, const Endpoint& second) {
  const Fd probe = new_tcp_socket(first);
  return set_socket_option(probe.get(), IPPROTO_TCP, TCP_REPAIR, TCP_REPAIR_ON) &&
         bind_to(probe.get(), first) && connect_to(probe.get(), second);
}

Result<> join_sockets(int first, const Endpoint& first_at, int second, const Endpoint& second_at) {
  // This also takes back the shutdown with which CRIU leaves them.
  if (!disconnect(first) || !disconnect(second)) return fail_errno("cannot reset a TCP socket");
  // Leaving repair mode sends the probes by which each learns the other's window.
  const Repair first_repair(first, TCP_REPAIR_OFF);
  const Repair second_repair(second, TCP_REPAIR_OFF);
  const bool joined = place(first_repair, first, first_at) && place(second_repair, second, second_at) &&
                      connect_to(first, local_endpoint(second)) &&
                      connect_to(second, local_endpoint(first)) && negotiate(first) && negotiate(second);
  if (!joined) return fail_errno("cannot join the ends of a TCP connection on {}", first_at.host());
  return {};
}

Result<> redial(int socket, const Endpoint& listener) {
  const int flags = ::fcntl(socket, F_GETFL);
  ::fcntl(socket, F_SETFL, flags | O_NONBLOCK);
  int error = disconnect(socket) ? EINPROGRESS : errno;
  const auto under_way = [&] { return error == EINPROGRESS || error == EALREADY; };
  wait_until(
      [&] {
        if (under_way()) error = connect_to(socket, listener) ? 0 : errno;
        return !under_way();
      },
      kLoopbackDeadline);
  ::fcntl(socket, F_SETFL, flags);
  errno = error;
  if (error != 0) return fail_errno("cannot connect it again to its own port {}", listener.port);
  return {};
}

Result<> resend(int socket, std::string_view data, bool finish) {
  const Room room(socket, SO_SNDBUF);
  while (!data.empty()) {
    const ssize_t sent = ::send(socket, data.data(), data.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0) return fail_errno("cannot put back what a TCP connection had in flight");
    data.remove_prefix(sent);
  }
  if (finish && ::shutdown(socket, SHUT_WR) != 0) return fail_errno("cannot shut down a TCP connection");
  return {};
}

}  // namespace gpurota::ckpt
