#include "shim/adoption.h"

#include <pthread.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "proto/adoption.h"
#include "shim/settings.h"

namespace gpurota::shim {
namespace {

using adoption::Verdict;

constexpr useconds_t kReconnectPause = 200000;

pthread_once_t asked = PTHREAD_ONCE_INIT;
bool refused = false;
// Not on the stack, which may be small.
adoption::Request request;
adoption::Reply reply;

/// False if there is no socket, or its path is too long to be one.
bool find_agent(sockaddr_un& address) {
  const char* agent = secure_getenv(adoption::kSocketVariable);
  address.sun_family = AF_UNIX;
  const int length = snprintf(address.sun_path, sizeof address.sun_path, "%s%s",
                              agent != nullptr ? agent : adoption::kDefaultSocket, adoption::kSocketSuffix);
  return length < static_cast<int>(sizeof address.sun_path) && access(address.sun_path, F_OK) == 0;
}

/// The agent names a file for this process to map and write, so only root or the process's own user will do.
int connect_to_agent(const sockaddr_un& address) {
  const int agent = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  ucred peer{};
  socklen_t length = sizeof peer;
  if (connect(agent, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 &&
      getsockopt(agent, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
      (peer.uid == 0 || peer.uid == geteuid())) {
    return agent;
  }
  if (agent >= 0) close(agent);
  return -1;
}

void describe_process() {
  request = {.version = adoption::kVersion};
  if (const char* visible = getenv("CUDA_VISIBLE_DEVICES")) {
    request.has_visible_devices = 1;
    memcpy(request.visible_devices, visible, strnlen(visible, sizeof request.visible_devices));
  }
  for (unsigned number = 0; number < 64; ++number) {
    snprintf(reply.page, sizeof reply.page, "%.1000s/nvidia%u", device_directory(), number);
    if (access(reply.page, R_OK) != 0 && errno == EPERM) request.denied_devices |= uint64_t{1} << number;
  }
  size_t used = 0;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    if (strncmp(*entry, "GPUROTA_", 8) != 0 || used + strlen(*entry) + 2 > sizeof request.settings) continue;
    used += snprintf(request.settings + used, sizeof request.settings - used, "%s\n", *entry);
  }
}

/// False if the connection broke.
bool receive_reply(int agent) {
  for (size_t have = 0; have < sizeof reply;) {
    const ssize_t got = recv(agent, reinterpret_cast<char*>(&reply) + have, sizeof reply - have, 0);
    if (got == 0 || (got < 0 && errno != EINTR)) return false;
    if (got > 0) have += got;
  }
  reply.text[sizeof reply.text - 1] = reply.page[sizeof reply.page - 1] = '\0';
  reply.device_directory[sizeof reply.device_directory - 1] = '\0';
  return true;
}

bool await_verdict(int agent) {
  send(agent, &request, sizeof request, MSG_NOSIGNAL);
  while (receive_reply(agent)) {
    const bool waiting = reply.verdict == Verdict::kWaiting;
    if (waiting || reply.verdict == Verdict::kRefused) dprintf(STDERR_FILENO, "gpurota: %s\n", reply.text);
    if (!waiting) return true;
  }
  return false;
}

void ask_for_adoption() {
  sockaddr_un address{};
  int agent = find_agent(address) ? connect_to_agent(address) : -1;
  if (agent < 0) return;
  describe_process();
  for (;;) {
    const bool answered = agent >= 0 && await_verdict(agent);
    if (agent >= 0) close(agent);
    if (answered) break;
    // With the agent gone, those who were waiting go on waiting, since another job may hold the GPU.
    usleep(kReconnectPause);
    if (!find_agent(address)) return;
    agent = connect_to_agent(address);
  }
  refused = reply.verdict == Verdict::kRefused;
  if (reply.verdict != Verdict::kAdopted) return;
  setenv("CUDA_VISIBLE_DEVICES", reply.text, 1);
  enter_job(reply.page, reply.device_directory, reply.job);
}

}  // namespace

bool may_be_gated() {
  enum class Agent { kUnknown, kAbsent, kPresent };
  static std::atomic<Agent> agent{Agent::kUnknown};
  if (control_page_path() != nullptr) return true;
  if (agent == Agent::kUnknown) {
    const int saved = errno;
    sockaddr_un address{};
    agent = find_agent(address) ? Agent::kPresent : Agent::kAbsent;
    errno = saved;
  }
  return agent == Agent::kPresent;
}

bool seek_adoption() {
  if (control_page_path() == nullptr) pthread_once(&asked, ask_for_adoption);
  return !refused;
}

}  // namespace gpurota::shim
