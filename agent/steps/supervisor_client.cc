#include "agent/steps/supervisor_client.h"

#include <sys/stat.h>

#include <csignal>

#include "agent/lease.h"
#include "agent/sandbox/process_tree.h"
#include "agent/supervisor/reply.h"
#include "agent/supervisor/supervisor_contract.h"
#include "base/files.h"
#include "base/install.h"
#include "base/text.h"
#include "base/unix_socket.h"
#include "ckpt/procfs.h"
#include "proto/framing.h"

namespace gpurota::agent {

namespace {

/// A supervisor can leave, or be killed, between any two messages.
constexpr int kMostTries = 3;
/// On top of the time that CRIU may take: a launch can wait for a file server, and a dump has to be synced.
constexpr Seconds kPatience{300};
constexpr Seconds kKillDeadline{10};

Result<Fd> start_supervisor(const JobDirectory& directory, const std::optional<Cgroup>& home) {
  const Fd lock = TRY(try_lock(directory.lock()));
  const Fd listener = TRY(listen_unix(directory.socket(), 0600));
  Fd connection = TRY(connect_unix(directory.socket()));
  const Process supervisor =
      TRY(spawn({.argv = {installed_path("bin/gpurota-supervisor"), directory.path()},
                 .descriptors = {{kSupervisorLock, lock.get()}, {kSupervisorListener, listener.get()}},
                 .detached = true,
                 .prepare = [join = home ? home->joiner() : nullptr] {
                   return ::chdir("/") == 0 && (!join || join());
                 }}));
  // Written in place, since the lock is on this very file.
  const uint64_t began = read_process_stat(supervisor.pid()).value_or({}).start_ticks;
  (void)write_all(lock.get(), fmt::format("{:<10} {:<20}\n", supervisor.pid(), began));
  return connection;
}

Result<Process> find_supervisor(const JobDirectory& directory) {
  const std::string text = TRY(read_file(directory.lock()));
  const auto words = split(text, " \n");
  if (words.size() != 2) return fail("it has no supervisor");
  return Process::open(parse_number<pid_t>(words[0]).value_or(0),
                       parse_number<uint64_t>(words[1]).value_or(0));
}

Result<Fd> reach_supervisor(const JobDirectory& directory, const std::optional<Cgroup>& home,
                            Seconds timeout) {
  Result<Fd> connection = Fd();
  const auto settled = [&] {
    connection = connect_unix(directory.socket());
    if (connection) return true;
    connection = start_supervisor(directory, home);
    return connection || connection.error().os_code != EWOULDBLOCK;
  };
  wait_until(settled, timeout);
  return connection;
}

}  // namespace

ckpt::Attempt ask_supervisor(const JobDirectory& directory, const std::optional<Cgroup>& home,
                             proto::SupervisorRequest request) {
  request.set_version(proto::kProtocolVersion);
  // Twice over, since an earlier agent's request may have to finish first.
  const Seconds timeout = 2 * (Seconds(request.timeout_s()) + kPatience);
  for (int tries = 0; tries < kMostTries; ++tries) {
    if (request.step() != proto::STEP_DUMP) TRY(JobLease(directory).await());
    const Fd connection = TRY(reach_supervisor(directory, home, timeout));
    (void)proto::send_message(connection.get(), request);
    const auto reply = proto::receive_message<proto::SupervisorReply>(connection.get(), timeout);
    if (!reply && reply.error().os_code == ETIMEDOUT)
      return ckpt::Setback(ckpt::Setback::Kind::kLost, "its supervisor does not answer");
    if (reply) return setback_in(*reply);
  }
  return fail("its supervisor keeps dying");
}

void retire_outdated_supervisor(const JobDirectory& directory) {
  const auto supervisor = find_supervisor(directory);
  struct stat running {};
  struct stat installed {};
  if (!supervisor || ::stat(ckpt::proc_path(supervisor->pid(), "exe").c_str(), &running) != 0 ||
      ::stat(installed_path("bin/gpurota-supervisor").c_str(), &installed) != 0 ||
      (running.st_dev == installed.st_dev && running.st_ino == installed.st_ino)) {
    return;
  }
  supervisor->signal(SIGKILL);
  (void)supervisor->ended(kKillDeadline);
}

void kill_supervisor(const JobDirectory& directory) {
  const auto stuck = find_supervisor(directory);
  const auto status = stuck ? read_process_stat(stuck->pid()) : stuck.error();
  if (status && !stuck->ended())
    signal_all(ProcessTree(stuck->pid(), status->start_ticks), SIGKILL, stuck->pid());
  if (stuck) stuck->signal(SIGKILL);
}

Result<> await_supervisor_end(const JobDirectory& directory, Seconds timeout) {
  const auto free = [&] {
    const auto lock = try_lock(directory.lock());
    return lock || lock.error().os_code != EWOULDBLOCK;
  };
  if (wait_until(free, timeout)) return {};
  kill_supervisor(directory);
  return fail("its supervisor is still at work");
}

}  // namespace gpurota::agent
