// A client's view of a host: its device directory, and a connection to its daemon.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/fd.h"
#include "simgpu/wire.h"

namespace gpurota::simgpu {

/// The devices of the host in GPUROTA_SIMGPU_CLUSTER that this process runs on, or else GPUROTA_SIMGPU_DIR,
/// as an absolute path. Empty if there is no such directory.
std::string device_directory();

/// What the last daemon of `directory` wrote. It may have ended since.
std::optional<HostInfo> read_host(const std::string& directory);

/// False if this process's device filter denies it the GPU.
bool may_open(const std::string& directory, unsigned gpu);
/// Those that it does not deny.
std::vector<unsigned> allowed_gpus(const std::string& directory, const HostInfo& host);

/// Keeps other threads from forking while a descriptor is not yet, or never will be, of a kind that a child
/// can recognise as the driver's.
[[nodiscard]] std::unique_lock<std::mutex> hold_forks();

/// Whole messages on a stream socket. `passed` is a descriptor that travels with the message.
bool send_message(int socket, const void* data, size_t size, int passed = -1);
bool receive_message(int socket, void* data, size_t size, Fd* passed = nullptr);

/// For one thread at a time. Its socket is bound to a name like that of the real driver's.
class Link {
 public:
  static std::optional<Link> open(const std::string& directory);

  void tell(const Request& request) const;
  /// Empty if the daemon has gone.
  std::optional<Reply> ask(const Request& request, Fd* passed = nullptr) const;
  [[nodiscard]] int socket() const { return socket_.get(); }

 private:
  explicit Link(Fd socket) : socket_(std::move(socket)) {}
  Fd socket_;
};

/// One request on a connection of its own.
std::optional<Reply> ask_daemon(const std::string& directory, const Request& request);

}  // namespace gpurota::simgpu
