// A job's Internet sockets, borrowed from its processes, and their addresses.
#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/types.h>

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.h"
#include "base/result.h"
#include "proto/dependencies.pb.h"

namespace gpurota::ckpt {

/// One form for both families, since one end of a connection may be IPv4 and the other IPv6.
struct Endpoint {
  std::array<uint8_t, 16> address{};
  uint16_t port = 0;

  static Endpoint from(const proto::Endpoint& saved);
  [[nodiscard]] proto::Endpoint saved() const;

  [[nodiscard]] bool is_ipv4() const;
  [[nodiscard]] bool is_wildcard() const;
  /// Whether packets to it stay on this host.
  [[nodiscard]] bool is_local() const;
  /// The same port, on the loopback address of its family.
  [[nodiscard]] Endpoint on_loopback() const;
  [[nodiscard]] std::string host() const;
  auto operator<=>(const Endpoint&) const = default;
};

/// 0 if the socket has no such option.
int socket_option(int socket, int level, int name);
bool set_socket_option(int socket, int level, int name, int value);
/// All zeros if it is no TCP socket.
tcp_info tcp_info_of(int socket);

Endpoint local_endpoint(int socket);
/// Also while it connects, and after it has been closed by its peer.
std::optional<Endpoint> peer_endpoint(int socket);
/// False means errno.
bool bind_to(int socket, const Endpoint& endpoint);
bool connect_to(int socket, const Endpoint& endpoint);
Fd new_tcp_socket(const Endpoint& for_endpoint);

/// The very socket that process `pid` has as `number`, not a copy of it.
Result<Fd> borrow_descriptor(pid_t pid, int number);

struct InetSocket {
  /// A holder, by its pid here.
  pid_t pid = 0;
  int number = 0;
  bool datagram = false;
  bool ipv6 = false;
  bool ipv6_only = false;
  /// TCP_LISTEN and so on.
  int state = 0;
  Endpoint local;
  std::optional<Endpoint> peer;

  [[nodiscard]] Result<Fd> borrow() const { return borrow_descriptor(pid, number); }
};

/// Each TCP and UDP socket of these processes, once.
Result<std::vector<InetSocket>> inet_sockets(const std::vector<pid_t>& pids);

struct TcpEntry {
  Endpoint local;
  Endpoint peer;
  int state = 0;
  uint64_t unread = 0;
  /// False for one that was closed, or has yet to be accepted.
  bool has_holder = false;
};

/// Every TCP socket of this network namespace.
std::vector<TcpEntry> tcp_table();

}  // namespace gpurota::ckpt
