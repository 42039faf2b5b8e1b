#include "base/unix_socket.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>

#include "base/files.h"
#include "base/text.h"

namespace gpurota {

namespace {

/// sun_path holds about 100 bytes, so a longer path is reached through a descriptor of its directory.
struct Address {
  Fd directory;
  sockaddr_un name{.sun_family = AF_UNIX};

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&name); }
};

Result<Address> address_of(const std::string& path) {
  Address address;
  std::string reachable = path;
  if (path.size() >= sizeof address.name.sun_path) {
    address.directory = TRY(open_file(parent_of(path), O_PATH | O_DIRECTORY));
    reachable = fmt::format("{}/{}", descriptor_path(address.directory.get()), base_name(path));
  }
  if (reachable.size() >= sizeof address.name.sun_path) return fail("the socket name {} is too long", path);
  reachable.copy(address.name.sun_path, reachable.size());
  return address;
}

Result<Fd> new_socket() {
  Fd fd(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!fd) return fail_errno("cannot create a socket");
  return fd;
}

}  // namespace

Result<Fd> listen_unix(const std::string& path, mode_t mode) {
  const Address address = TRY(address_of(path));
  Fd fd = TRY(new_socket());
  struct stat status {};
  if (::lstat(path.c_str(), &status) == 0 && S_ISSOCK(status.st_mode)) ::unlink(path.c_str());
  // Nobody can connect before listen, so the mode is in force from the first connection.
  if (::bind(fd.get(), address.get(), sizeof address.name) != 0 || ::chmod(path.c_str(), mode) != 0 ||
      ::listen(fd.get(), SOMAXCONN) != 0) {
    return fail_errno("cannot listen at {}", path);
  }
  return fd;
}

Result<Fd> connect_unix(const std::string& path) {
  const Address address = TRY(address_of(path));
  Fd fd = TRY(new_socket());
  timeval patience{.tv_sec = 1};
  ::setsockopt(fd.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  if (::connect(fd.get(), address.get(), sizeof address.name) != 0)
    return fail_errno("cannot connect to {}", path);
  patience = {};
  ::setsockopt(fd.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  return fd;
}

Result<SocketPair> socket_pair(int flags) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0, ends.data()) != 0)
    return fail_errno("cannot create a socket");
  return SocketPair{Fd(ends[0]), Fd(ends[1])};
}

Result<> send_all(int socket, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t put = ::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (put < 0 && errno != EINTR) return fail_errno("cannot send");
    if (put > 0) bytes.remove_prefix(put);
  }
  return {};
}

Result<Credentials> peer_credentials(int socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0) {
    return fail_errno("cannot identify the peer");
  }
  Credentials credentials{.uid = peer.uid, .gid = peer.gid, .pid = peer.pid};
  length = 0;
  while (::getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, credentials.groups.data(), &length) != 0) {
    if (errno != ERANGE) return fail_errno("cannot read the peer's groups");
    credentials.groups.resize(length / sizeof(gid_t));
  }
  return credentials;
}

}  // namespace gpurota
