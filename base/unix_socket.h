// Unix stream sockets at paths of any length.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"
#include "base/result.h"

namespace gpurota {

/// A process, and who it runs as.
struct Credentials {
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
  pid_t pid = 0;
};

/// Listens at `path`, replacing a socket left there. The caller must hold whatever lock makes that safe.
Result<Fd> listen_unix(const std::string& path, mode_t mode);

/// A blocking connection. Fails with EAGAIN if the listener's backlog stays full for a second.
Result<Fd> connect_unix(const std::string& path);

struct SocketPair {
  Fd ours;
  Fd theirs;
};
/// Two connected ends, both close-on-exec. `flags` may be SOCK_NONBLOCK.
Result<SocketPair> socket_pair(int flags = 0);

/// Blocking; never raises SIGPIPE.
Result<> send_all(int socket, std::string_view bytes);

/// The kernel's word on who connected.
Result<Credentials> peer_credentials(int socket);

}  // namespace gpurota
