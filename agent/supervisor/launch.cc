#include "agent/supervisor/launch.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

#include "agent/gate.h"
#include "agent/sandbox/cgroup.h"
#include "agent/supervisor/init_contract.h"
#include "agent/supervisor/reply.h"
#include "agent/supervisor/terminal_setup.h"
#include "base/files.h"
#include "base/install.h"
#include "base/unix_socket.h"
#include "ckpt/as_user.h"
#include "ckpt/files/held_files.h"
#include "ckpt/files/safe_paths.h"
#include "proto/framing.h"

namespace gpurota::agent {

static_assert(kStatusDescriptor == ckpt::kStatusDescriptor);

using ckpt::Setback;

namespace {

constexpr const char* kOomScore = "/proc/self/oom_score_adj";

/// The job gets the host's mounts as they are now, and no later change to them: CRIU cannot restore mounts
/// that receive propagation from outside.
Result<> arrange_mounts() {
  const std::string tmpfs(ckpt::kJobTmpfs);
  if (::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0)
    return fail_errno("cannot detach its mounts");
  // CRIU cannot put back a mount that another one covers, so the host's go first where they can.
  for (const char* covered : {"/proc", tmpfs.c_str()}) {
    while (::umount2(covered, MNT_DETACH) == 0) {
    }
  }
  if (::mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr) != 0) {
    return fail_errno("cannot mount its /proc");
  }
  if (::mount("gpurota", tmpfs.c_str(), "tmpfs", MS_NOSUID | MS_NODEV, "mode=1777") != 0) {
    return fail_errno("cannot mount its {}", tmpfs);
  }
  return {};
}

struct KitContents {
  std::string init;
  std::string shim;
};

Result<> furnish(const std::string& path, const KitContents& contents, const proto::User& owner) {
  const auto in_kit = [&](std::string_view name) { return path + std::string(name); };
  TRY(remove_tree(path));
  TRY(make_directories(path, 0755));
  const auto install = [&](std::string_view name, const std::string& bytes, mode_t mode) -> Result<> {
    const Fd file = TRY(open_file(in_kit(name), O_WRONLY | O_CREAT | O_EXCL, mode));
    return write_all(file.get(), bytes);
  };
  // A program that its user cannot read cannot be traced, not even before its first instruction.
  TRY(install(kit::kInit, contents.init, 0711));
  TRY(install(kit::kShim, contents.shim, 0755));
  TRY(make_directories(in_kit(kit::kTemporary), 0700));
  if (::chown(in_kit(kit::kTemporary).c_str(), owner.uid(), owner.gid()) != 0) {
    return fail_errno("cannot give the job its TMPDIR");
  }
  TRY(Gate::create(in_kit(kit::kControlPage), owner.uid(), owner.gid()));
  return {};
}

Result<> arrange_descriptors(LaunchFiles files) {
  const Fd null = TRY(open_file("/dev/null", O_RDONLY));
  if (::dup2(null.get(), STDIN_FILENO) < 0 || ::dup2(files.log, STDOUT_FILENO) < 0 ||
      ::dup2(files.log, STDERR_FILENO) < 0 || ::dup2(files.status, kStatusDescriptor) < 0) {
    return fail_errno("cannot set up its standard streams");
  }
  return {};
}

/// Returns only if it fails.
Setback become_init(const JobDirectory& directory, const proto::SupervisorRequest& request, LaunchFiles files,
                    const KitContents& contents) {
  const proto::JobSpec& spec = request.spec();
  const proto::Confinement& confinement = request.confinement();
  const std::string kit_path = directory.kit(confinement);
  if (!confinement.cgroup().empty() && !Cgroup(confinement.cgroup()).joiner()()) {
    return fail_errno("cannot enter {}", confinement.cgroup());
  }
  ::setsid();
  ::umask(0);
  if (confinement.namespaces()) TRY(arrange_mounts());
  if (confinement.namespaces() && (spec.has_terminal() || spec.job_class() == proto::CLASS_INTERACTIVE))
    TRY(mount_own_terminals());
  TRY(furnish(kit_path, contents, spec.owner()));
  TRY(arrange_descriptors(files));
  Fd terminal_page;
  if (spec.has_terminal()) terminal_page = TRY(create_terminal_page(kit_path + std::string(kit::kTerminal)));
  // The agent's shelter from the OOM killer is not the job's to inherit.
  if (read_file(kOomScore).value_or("").starts_with('-')) TRY(write_existing(kOomScore, "0"));
  TRY(ckpt::become_user(spec.owner()));
  if (terminal_page) TRY(hand_over_terminal(spec.terminal(), std::move(terminal_page)));
  ::umask(spec.umask() & 0777);
  if (::chdir(spec.directory().c_str()) != 0) {
    return {Setback::Kind::kLasting, fail_errno("cannot enter the directory {}", spec.directory()).message};
  }
  std::vector<std::string> argv{kit_path + std::string(kit::kInit)};
  argv.insert(argv.end(), spec.argv().begin(), spec.argv().end());
  const std::vector<std::string> environment(spec.environment().begin(), spec.environment().end());
  reset_signals();
  ::execve(argv[0].c_str(), c_strings(argv).data(), c_strings(environment).data());
  const Error error = fail_errno("cannot run {}", argv[0]);
  return {error.os_code == E2BIG ? Setback::Kind::kLasting : Setback::Kind::kPassing, error.message};
}

/// An automounter cannot reach into the job's namespace, so what the job will surely need is mounted first.
void wake_automounts(const proto::JobSpec& spec) {
  const std::vector<std::string> environment(spec.environment().begin(), spec.environment().end());
  (void)ckpt::as_user(spec.owner(), [&]() -> Result<> {
    for (const std::string& path : {spec.directory(), get_variable(environment, "HOME").value_or("/")}) {
      (void)open_file(path, O_PATH | O_DIRECTORY);
    }
    return {};
  });
}

}  // namespace

Result<JobLog> open_log(const proto::JobSpec& spec, const std::string& path, bool follow) {
  // O_NONBLOCK, or a FIFO put there would hold the supervisor for ever.
  constexpr int kFlags = O_WRONLY | O_APPEND | O_CREAT | O_NOCTTY | O_NONBLOCK;
  JobLog log;
  const mode_t own_mask = ::umask(spec.umask() & 0777);
  const auto opened = ckpt::as_user(spec.owner(), [&]() -> Result<> {
    log.file =
        TRY(follow ? open_file(path, kFlags, 0666) : ckpt::open_without_links("/", path, kFlags, 0666));
    return {};
  });
  ::umask(own_mask);
  if (!opened) return opened.error().within("its log");
  struct stat status {};
  ::fstat(log.file.get(), &status);
  if (!S_ISREG(status.st_mode) && !(S_ISCHR(status.st_mode) && status.st_rdev == makedev(1, 3))) {
    return fail("its log {} is neither a regular file nor /dev/null", path);
  }
  ::fcntl(log.file.get(), F_SETFL, O_APPEND);
  log.path = TRY(read_link(descriptor_path(log.file.get())));
  return log;
}

ckpt::Attempt launch(const JobDirectory& directory, const proto::SupervisorRequest& request,
                     LaunchFiles files, const std::function<Result<>(pid_t)>& on_created) {
  KitContents contents;
  contents.init = TRY(read_file(installed_path("bin/gpurota-init")));
  contents.shim = TRY(read_file(installed_path("lib/libgpurota.so")));
  wake_automounts(request.spec());
  auto [ours, theirs] = TRY(socket_pair());

  const long namespaces = request.confinement().namespaces() ? CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWIPC : 0;
  const auto init =
      static_cast<pid_t>(::syscall(SYS_clone, namespaces | SIGCHLD, nullptr, nullptr, nullptr, nullptr));
  if (init < 0) return fail_errno("cannot create its first process");
  if (init == 0) {
    ours.reset();
    if (!proto::receive_frame(theirs.get())) ::_exit(1);
    (void)proto::send_message(theirs.get(), reply_of(become_init(directory, request, files, contents)));
    ::_exit(1);
  }
  theirs.reset();
  TRY(on_created(init));
  TRY(proto::send_frame(ours.get(), {}));
  // The child's end closes at exec.
  const auto failure = proto::receive_message<proto::SupervisorReply>(ours.get());
  return failure ? setback_in(*failure) : std::nullopt;
}

}  // namespace gpurota::agent
