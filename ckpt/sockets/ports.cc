#include "ckpt/sockets/ports.h"

#include <netinet/tcp.h>

#include <algorithm>

#include "ckpt/sockets/tcp_repair.h"

namespace gpurota::ckpt {

namespace {

/// 0, or the errno. The options are those that let CRIU's own bind succeed.
int try_port(const proto::BoundPort& port) {
  const Fd probe(::socket(port.ipv6() ? AF_INET6 : AF_INET,
                          (port.datagram() ? SOCK_DGRAM : SOCK_STREAM) | SOCK_CLOEXEC, 0));
  if (!probe) return errno;
  set_socket_option(probe.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  set_socket_option(probe.get(), IPPROTO_IPV6, IPV6_V6ONLY, port.ipv6_only() ? 1 : 0);
  return bind_to(probe.get(), Endpoint::from(port.endpoint())) ? 0 : errno;
}

/// The job's own closed connections keep its port for a minute, unless it had set SO_REUSEADDR. Returns
/// whether those were all that stood in the way.
bool clear_remains(uint32_t port) {
  std::vector<TcpEntry> users = tcp_table();
  std::erase_if(users, [&](const TcpEntry& entry) { return entry.local.port != port; });
  if (std::any_of(users.begin(), users.end(), [](const TcpEntry& entry) { return entry.has_holder; }))
    return false;
  for (const TcpEntry& entry : users) claim_connection(entry.local, entry.peer);
  return !users.empty();
}

}  // namespace

void list_ports(const std::vector<InetSocket>& sockets, proto::Dependencies& saved) {
  for (const InetSocket& socket : sockets) {
    if (socket.local.port == 0 || (socket.peer && !socket.datagram)) continue;
    proto::BoundPort& port = *saved.add_ports();
    *port.mutable_endpoint() = socket.local.saved();
    port.set_datagram(socket.datagram);
    port.set_ipv6(socket.ipv6);
    port.set_ipv6_only(socket.ipv6_only);
  }
}

Attempt check_ports(const proto::Dependencies& saved) {
  for (const proto::BoundPort& port : saved.ports()) {
    const Endpoint endpoint = Endpoint::from(port.endpoint());
    int error = try_port(port);
    const bool lingers = error == EADDRINUSE && !port.datagram() && clear_remains(endpoint.port);
    if (lingers) error = try_port(port);
    if (error == 0) continue;
    const std::string what = fmt::format("it had {} port {} on {}", port.datagram() ? "UDP" : "TCP",
                                         endpoint.port, endpoint.host());
    if (lingers) return fail("{}, which closed connections still hold", what);
    if (error == EADDRINUSE) return Setback::misfit(what + ", which another program has taken");
    if (error == EADDRNOTAVAIL || error == EAFNOSUPPORT)
      return Setback::misfit(what + ", an address that this host does not have");
    // Such as an address that needs its interface named, which CRIU knows.
  }
  return {};
}

}  // namespace gpurota::ckpt
