// gpurota-supervisor: the parent of one job. It launches, dumps and restores the job when the agent asks, one
// request at a time, and finishes what it has begun even if the agent dies. All that it knows is in the job's
// directory, so it leaves when the job has no process, and another takes its place if it is killed.

#include <fcntl.h>
#include <linux/keyctl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>

#include "agent/job_directory.h"
#include "agent/lease.h"
#include "agent/supervisor/reply.h"
#include "agent/supervisor/requests.h"
#include "agent/supervisor/supervisor_contract.h"
#include "base/files.h"
#include "ckpt/criu.h"
#include "proto/framing.h"

namespace gpurota::agent {
namespace {

constexpr Seconds kRequestDeadline{10};
/// A lease can be turned on or cut short at any time, and the leader allows for this delay.
constexpr Seconds kLongestSleep{1};
constexpr Seconds kSleepWithoutLease{0.1};

class Supervisor {
 public:
  explicit Supervisor(JobDirectory directory) : directory_(std::move(directory)), lease_(directory_) {}

  void run() {
    if (!await_input(kSupervisorListener) && !directory_.find_init()) return;
    do {
      if (wait_readable(kSupervisorListener, {}))
        serve(Fd(::accept4(kSupervisorListener, nullptr, nullptr, SOCK_CLOEXEC)));
    } while (await_request());
  }

 private:
  /// False once the job has ended.
  bool await_request() {
    const auto init = directory_.find_init();
    while (init && !sleep(kSupervisorListener, init->fd())) {
    }
    const bool alive = init && !init->ended();
    while (::waitpid(-1, nullptr, WNOHANG) > 0) {
    }
    return alive;
  }

  /// Holds the job to its lease, and sleeps until that must be done again. True if there is input first.
  bool sleep(int input, int other_input = -1) {
    const Seconds left = lease_.left();
    lease_.uphold();
    const auto span = std::chrono::ceil<std::chrono::nanoseconds>(
        left > Seconds(0) ? std::min(left, kLongestSleep) : kSleepWithoutLease);
    const itimerspec when{
        .it_value = {span / std::chrono::seconds(1), (span % std::chrono::seconds(1)).count()}};
    ::timerfd_settime(alarm_.get(), 0, &when, nullptr);
    std::array<pollfd, 3> watched{{{input, POLLIN}, {other_input, POLLIN}, {alarm_.get(), POLLIN}}};
    ::poll(watched.data(), watched.size(), static_cast<int>(1000 * kLongestSleep.count()));
    return watched[0].revents != 0 || watched[1].revents != 0;
  }

  bool await_input(int input) {
    for (const Seconds deadline = monotonic_now() + kRequestDeadline; monotonic_now() < deadline;) {
      if (sleep(input)) return true;
    }
    return false;
  }

  void serve(const Fd& agent) {
    if (!agent || !await_input(agent.get())) return;
    const auto request = proto::receive_message<proto::SupervisorRequest>(agent.get(), kRequestDeadline);
    if (!request) return;
    (void)proto::send_message(agent.get(), reply_of(carry_out(directory_, *request)));
  }

  JobDirectory directory_;
  JobLease lease_;
  /// Unlike a timeout, it goes off as soon as the host wakes from a suspension.
  Fd alarm_{::timerfd_create(CLOCK_BOOTTIME, TFD_CLOEXEC)};
};

}  // namespace
}  // namespace gpurota::agent

int main(int argc, char** argv) {
  using namespace gpurota;
  if (ckpt::is_restore_hook()) {
    // A restore can take longer than the lease that it began under.
    return ckpt::run_restore_hook([](const std::string& work) {
      return agent::JobLease(agent::JobDirectory(parent_of(work))).await();
    });
  }
  if (argc != 2 || ::fcntl(agent::kSupervisorLock, F_SETFD, FD_CLOEXEC) != 0 ||
      ::fcntl(agent::kSupervisorListener, F_SETFD, FD_CLOEXEC) != 0) {
    std::fputs("gpurota-supervisor is started by gpurota-agent\n", stderr);
    return 2;
  }
  // Or the job would possess the keys of whoever started the agent.
  ::syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, nullptr);
  // A restored job is an orphan once CRIU has left.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0);
  agent::Supervisor(agent::JobDirectory(argv[1])).run();
  return 0;
}
