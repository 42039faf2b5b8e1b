#include "simgpu/link.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>
#include <climits>
#include <cstddef>
#include <cstdlib>

#include "simgpu/files.h"

namespace gpurota::simgpu {
namespace {

std::mutex fork_mutex;

bool bind_as_driver(int socket) {
  struct stat pid_namespace {};
  ::stat("/proc/self/ns/pid", &pid_namespace);
  const std::string stem =
      "cuda-uvmfd-" + std::to_string(pid_namespace.st_ino) + "-" + std::to_string(getpid());
  // The plain name may be taken by another connection of this process, or by one that a child inherited.
  for (int taken = 0;; ++taken) {
    const std::string name = taken == 0 ? stem : stem + "-" + std::to_string(taken);
    sockaddr_un address{.sun_family = AF_UNIX};
    const size_t length = offsetof(sockaddr_un, sun_path) + 1 + name.copy(address.sun_path + 1, 100);
    if (::bind(socket, reinterpret_cast<sockaddr*>(&address), length) == 0) return true;
    if (errno != EADDRINUSE) return false;
  }
}

bool connect_in(int socket, const std::string& directory) {
  sockaddr_un address{.sun_family = AF_UNIX};
  std::string path = directory + kSocketFile;
  Fd shortcut;
  if (path.size() >= sizeof address.sun_path) {
    shortcut.reset(::open(directory.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    path = "/proc/self/fd/" + std::to_string(shortcut.get()) + kSocketFile;
  }
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  return TEMP_FAILURE_RETRY(::connect(socket, reinterpret_cast<sockaddr*>(&address), sizeof address)) == 0;
}

/// A job that has moved keeps its environment, but is in a cgroup of its new host's agent. Empty if this
/// process is in none.
std::string devices_of_present_host(const std::string& cluster) {
  const std::string own = read_whole("/proc/self/cgroup").value_or("");
  for (int host = 0;; ++host) {
    const std::string directory = cluster + "/host" + std::to_string(host);
    if (::access(directory.c_str(), F_OK) != 0) return "";
    const std::string line = read_whole(directory + "/cgroup").value_or("");
    const size_t last = line.rfind('/');
    if (last != std::string::npos &&
        own.find(line.substr(last, line.find('\n') - last) + "/") != std::string::npos)
      return directory + "/dev";
  }
}

/// A message header for one buffer and at most one descriptor.
struct Envelope {
  Envelope(const void* data, size_t size) : buffer{const_cast<void*>(data), size} {}

  void make_room_for_descriptor() {
    header.msg_control = control;
    header.msg_controllen = sizeof control;
  }

  iovec buffer;
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header{.msg_iov = &buffer, .msg_iovlen = 1};
};

}  // namespace

std::string device_directory() {
  const char* cluster = std::getenv("GPUROTA_SIMGPU_CLUSTER");
  const std::string present = cluster != nullptr ? devices_of_present_host(cluster) : "";
  const char* directory = present.empty() ? std::getenv("GPUROTA_SIMGPU_DIR") : present.c_str();
  char resolved[PATH_MAX];
  return directory != nullptr && realpath(directory, resolved) != nullptr ? resolved : "";
}

std::optional<HostInfo> read_host(const std::string& directory) {
  if (directory.empty()) return std::nullopt;
  const Fd file(::open((directory + kControlFile).c_str(), O_RDONLY | O_CLOEXEC));
  HostInfo host;
  if (!file || ::read(file.get(), &host, sizeof host) != sizeof host) return std::nullopt;
  if (host.version != kWireVersion || host.gpu_count > kMaxGpus) return std::nullopt;
  return host;
}

bool may_open(const std::string& directory, unsigned gpu) {
  // Unlike open, access reports the filter's verdict on a nodev mount too.
  const std::string node = directory + "/nvidia" + std::to_string(gpu);
  return ::access(node.c_str(), R_OK | W_OK) == 0 || errno == ENOENT;
}

std::vector<unsigned> allowed_gpus(const std::string& directory, const HostInfo& host) {
  std::vector<unsigned> gpus;
  for (unsigned gpu = 0; gpu < host.gpu_count; ++gpu) {
    if (may_open(directory, gpu)) gpus.push_back(gpu);
  }
  return gpus;
}

std::unique_lock<std::mutex> hold_forks() {
  const auto release = [] { fork_mutex.unlock(); };
  [[maybe_unused]] static const int registered = pthread_atfork([] { fork_mutex.lock(); }, release, release);
  return std::unique_lock(fork_mutex);
}

bool send_message(int socket, const void* data, size_t size, int passed) {
  for (size_t sent = 0; sent < size;) {
    Envelope envelope(static_cast<const char*>(data) + sent, size - sent);
    if (passed >= 0 && sent == 0) {
      envelope.make_room_for_descriptor();
      cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
      rights->cmsg_len = CMSG_LEN(sizeof passed);
      rights->cmsg_level = SOL_SOCKET;
      rights->cmsg_type = SCM_RIGHTS;
      std::memcpy(CMSG_DATA(rights), &passed, sizeof passed);
    }
    const ssize_t count = TEMP_FAILURE_RETRY(::sendmsg(socket, &envelope.header, MSG_NOSIGNAL));
    if (count <= 0) return false;
    sent += count;
  }
  return true;
}

bool receive_message(int socket, void* data, size_t size, Fd* passed) {
  for (size_t received = 0; received < size;) {
    Envelope envelope(static_cast<char*>(data) + received, size - received);
    if (passed != nullptr) envelope.make_room_for_descriptor();
    const ssize_t count = TEMP_FAILURE_RETRY(::recvmsg(socket, &envelope.header, MSG_CMSG_CLOEXEC));
    if (count <= 0) return false;
    if (const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header); rights != nullptr && passed != nullptr) {
      int descriptor = -1;
      std::memcpy(&descriptor, CMSG_DATA(rights), sizeof descriptor);
      passed->reset(descriptor);
    }
    received += count;
  }
  return true;
}

std::optional<Link> Link::open(const std::string& directory) {
  if (directory.empty()) return std::nullopt;
  const auto no_forks = hold_forks();
  Fd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!socket || !bind_as_driver(socket.get()) || !connect_in(socket.get(), directory)) return std::nullopt;
  return Link(std::move(socket));
}

void Link::tell(const Request& request) const { send_message(socket(), &request, sizeof request); }

std::optional<Reply> Link::ask(const Request& request, Fd* passed) const {
  Reply reply;
  if (!send_message(socket(), &request, sizeof request)) return std::nullopt;
  if (!receive_message(socket(), &reply, sizeof reply, passed)) return std::nullopt;
  return reply;
}

std::optional<Reply> ask_daemon(const std::string& directory, const Request& request) {
  const auto link = Link::open(directory);
  return link ? link->ask(request) : std::nullopt;
}

}  // namespace gpurota::simgpu
