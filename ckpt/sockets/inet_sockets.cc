#include "ckpt/sockets/inet_sockets.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netinet/tcp.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <set>

#include "base/files.h"
#include "base/process.h"
#include "base/text.h"
#include "ckpt/procfs.h"

namespace gpurota::ckpt {

namespace {

constexpr size_t kIpv4At = 12;
constexpr std::array<uint8_t, kIpv4At> kIpv4Prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

union SocketAddress {
  sockaddr_in6 v6;
  sockaddr_in v4;
  sockaddr any;
};

Endpoint ipv4_endpoint(uint32_t address_as_sent, uint16_t port) {
  Endpoint endpoint{.port = port};
  std::copy(kIpv4Prefix.begin(), kIpv4Prefix.end(), endpoint.address.begin());
  std::memcpy(&endpoint.address[kIpv4At], &address_as_sent, sizeof address_as_sent);
  return endpoint;
}

Endpoint endpoint_of(const sockaddr* address) {
  if (address->sa_family == AF_INET) {
    const auto* v4 = reinterpret_cast<const sockaddr_in*>(address);
    return ipv4_endpoint(v4->sin_addr.s_addr, ntohs(v4->sin_port));
  }
  const auto* v6 = reinterpret_cast<const sockaddr_in6*>(address);
  Endpoint endpoint{.port = ntohs(v6->sin6_port)};
  std::memcpy(endpoint.address.data(), &v6->sin6_addr, endpoint.address.size());
  return endpoint;
}

socklen_t address_size(int socket) {
  return socket_option(socket, SOL_SOCKET, SO_DOMAIN) == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
}

SocketAddress address_for(int socket, const Endpoint& endpoint) {
  SocketAddress address{};
  if (socket_option(socket, SOL_SOCKET, SO_DOMAIN) == AF_INET) {
    address.v4 = {.sin_family = AF_INET, .sin_port = htons(endpoint.port)};
    std::memcpy(&address.v4.sin_addr, &endpoint.address[kIpv4At], sizeof address.v4.sin_addr);
  } else {
    address.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(endpoint.port)};
    std::memcpy(&address.v6.sin6_addr, endpoint.address.data(), endpoint.address.size());
  }
  return address;
}

/// `0100007F:1F90`: the address is in words, as they lie in memory.
Endpoint parse_endpoint(std::string_view text) {
  constexpr size_t kDigits = 8;
  const size_t colon = text.find(':');
  if (colon == std::string_view::npos) return {};
  const uint16_t port = parse_number<uint16_t>(text.substr(colon + 1), 16).value_or(0);
  std::array<uint32_t, 4> words{};
  for (size_t i = 0; i < std::min(words.size(), colon / kDigits); ++i)
    words[i] = parse_number<uint32_t>(text.substr(i * kDigits, kDigits), 16).value_or(0);
  if (colon == kDigits) return ipv4_endpoint(words[0], port);
  Endpoint endpoint{.port = port};
  std::memcpy(endpoint.address.data(), words.data(), endpoint.address.size());
  return endpoint;
}

}  // namespace

Endpoint Endpoint::from(const proto::Endpoint& saved) {
  Endpoint endpoint{.port = static_cast<uint16_t>(saved.port())};
  std::memcpy(endpoint.address.data(), saved.address().data(),
              std::min(saved.address().size(), endpoint.address.size()));
  return endpoint;
}

proto::Endpoint Endpoint::saved() const {
  proto::Endpoint saved;
  saved.set_address(address.data(), address.size());
  saved.set_port(port);
  return saved;
}

bool Endpoint::is_ipv4() const { return std::equal(kIpv4Prefix.begin(), kIpv4Prefix.end(), address.begin()); }

bool Endpoint::is_wildcard() const {
  return address == Endpoint().address || address == ipv4_endpoint(0, 0).address;
}

bool Endpoint::is_local() const {
  if (is_ipv4() && address[kIpv4At] == IN_LOOPBACKNET) return true;
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return false;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, ::freeifaddrs);
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const int family = entry->ifa_addr != nullptr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if ((family == AF_INET || family == AF_INET6) && endpoint_of(entry->ifa_addr).address == address)
      return true;
  }
  return false;
}

Endpoint Endpoint::on_loopback() const {
  if (is_ipv4()) return ipv4_endpoint(htonl(INADDR_LOOPBACK), port);
  Endpoint loopback{.port = port};
  loopback.address.back() = 1;
  return loopback;
}

std::string Endpoint::host() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  ::inet_ntop(is_ipv4() ? AF_INET : AF_INET6, &address[is_ipv4() ? kIpv4At : 0], text.data(), text.size());
  return text.data();
}

int socket_option(int socket, int level, int name) {
  int value = 0;
  socklen_t size = sizeof value;
  return ::getsockopt(socket, level, name, &value, &size) == 0 ? value : 0;
}

bool set_socket_option(int socket, int level, int name, int value) {
  return ::setsockopt(socket, level, name, &value, sizeof value) == 0;
}

tcp_info tcp_info_of(int socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  ::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
  return info;
}

Endpoint local_endpoint(int socket) {
  SocketAddress address{};
  socklen_t size = sizeof address;
  return ::getsockname(socket, &address.any, &size) == 0 ? endpoint_of(&address.any) : Endpoint();
}

std::optional<Endpoint> peer_endpoint(int socket) {
  SocketAddress address{};
  socklen_t size = address_size(socket);
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERNAME, &address, &size) != 0) return std::nullopt;
  return endpoint_of(&address.any);
}

bool bind_to(int socket, const Endpoint& endpoint) {
  const SocketAddress address = address_for(socket, endpoint);
  return ::bind(socket, &address.any, address_size(socket)) == 0;
}

bool connect_to(int socket, const Endpoint& endpoint) {
  const SocketAddress address = address_for(socket, endpoint);
  return ::connect(socket, &address.any, address_size(socket)) == 0;
}

Fd new_tcp_socket(const Endpoint& for_endpoint) {
  return Fd(::socket(for_endpoint.is_ipv4() ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0));
}

Result<Fd> borrow_descriptor(pid_t pid, int number) {
  const Process holder = TRY(Process::open(pid));
  Fd borrowed(static_cast<int>(::syscall(SYS_pidfd_getfd, holder.fd(), number, 0)));
  if (!borrowed) return fail_errno("cannot reach descriptor {} of {}", number, describe_process(pid));
  return borrowed;
}

Result<std::vector<InetSocket>> inet_sockets(const std::vector<pid_t>& pids) {
  std::vector<InetSocket> sockets;
  std::set<std::string> seen;
  for (const pid_t pid : pids) {
    for (const auto& [number, target] : descriptors_of(pid)) {
      if (!target.starts_with("socket:[") || !seen.insert(target).second) continue;
      const Fd borrowed = TRY(borrow_descriptor(pid, number));
      const int fd = borrowed.get();
      const int family = socket_option(fd, SOL_SOCKET, SO_DOMAIN);
      const int protocol = socket_option(fd, SOL_SOCKET, SO_PROTOCOL);
      if ((family != AF_INET && family != AF_INET6) || (protocol != IPPROTO_TCP && protocol != IPPROTO_UDP) ||
          socket_option(fd, SOL_SOCKET, SO_TYPE) == SOCK_RAW) {
        continue;
      }
      sockets.push_back({.pid = pid,
                         .number = number,
                         .datagram = protocol == IPPROTO_UDP,
                         .ipv6 = family == AF_INET6,
                         .ipv6_only = socket_option(fd, IPPROTO_IPV6, IPV6_V6ONLY) != 0,
                         .state = tcp_info_of(fd).tcpi_state,
                         .local = local_endpoint(fd),
                         .peer = peer_endpoint(fd)});
    }
  }
  return sockets;
}

std::vector<TcpEntry> tcp_table() {
  constexpr size_t kInode = 9;
  const std::string text = read_file("/proc/net/tcp").value_or("") + read_file("/proc/net/tcp6").value_or("");
  std::vector<TcpEntry> table;
  for (const std::string_view line : split(text, "\n")) {
    const auto words = split(line, " ");
    if (words.size() <= kInode || !words[0].ends_with(':')) continue;
    table.push_back(
        {.local = parse_endpoint(words[1]),
         .peer = parse_endpoint(words[2]),
         .state = parse_number<int>(words[3], 16).value_or(0),
         .unread = parse_number<uint64_t>(words[4].substr(words[4].find(':') + 1), 16).value_or(0),
         .has_holder = words[kInode] != "0"});
  }
  return table;
}

}  // namespace gpurota::ckpt
