#include "agent/streams/log_servers.h"

#include <sys/socket.h>

#include <algorithm>

#include "base/files.h"
#include "base/install.h"
#include "base/unix_socket.h"
#include "proto/framing.h"

namespace gpurota::agent {

namespace {

constexpr ptrdiff_t kServersPerOwner = 256;
constexpr size_t kServersInAll = 1024;
constexpr size_t kStartsKept = 4096;

}  // namespace

void LogServers::note_start(uint64_t job, const JobDirectory& directory) {
  if (starts_.contains(job)) return;
  proto::LogPlace start;
  if (!start.ParseFromString(read_file(directory.log_start()).value_or("")) || start.inode() == 0) return;
  if (starts_.size() == kStartsKept) starts_.erase(starts_.begin());
  starts_[job] = start;
}

Result<Fd> LogServers::start(uint64_t job, const proto::JobSpec& spec) {
  const uid_t owner = spec.owner().uid();
  // With no descriptor to spare, one may have gone unwatched.
  std::erase_if(servers_, [](const Server& server) { return server.process.ended(); });
  const auto own =
      std::count_if(servers_.begin(), servers_.end(), [&](const Server& s) { return s.owner == owner; });
  if (own >= kServersPerOwner || servers_.size() >= kServersInAll)
    return fail("it is reading {} logs already, {} of them this user's", servers_.size(), own);

  auto [ours, theirs] = TRY(socket_pair(SOCK_NONBLOCK));
  proto::LogSource source;
  *source.mutable_owner() = spec.owner();
  source.set_path(spec.output());
  if (const auto start = starts_.find(job); start != starts_.end()) *source.mutable_start() = start->second;
  TRY(proto::send_message(ours.get(), source));
  servers_.push_back({owner, TRY(spawn({.argv = {installed_path("bin/gpurota-log-server")},
                                        .descriptors = {{STDIN_FILENO, theirs.get()}},
                                        .detached = true}))});
  const auto server = std::prev(servers_.end());
  server->end = loop_.on_readable(server->process.fd(), [this, server] { servers_.erase(server); });
  return std::move(ours);
}

}  // namespace gpurota::agent
