#include "ckpt/obstacles.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <map>

#include "base/files.h"
#include "base/process.h"
#include "base/ranges.h"
#include "base/text.h"
#include "ckpt/files/held_files.h"
#include "ckpt/files/safe_paths.h"
#include "ckpt/procfs.h"
#include "ckpt/sockets/unix_table.h"

namespace gpurota::ckpt {

namespace {

using Finding = std::optional<std::string>;

/// One of the job's Unix sockets.
struct HeldSocket {
  pid_t holder = 0;
  /// An abstract one starts with a NUL.
  std::string name;
  bool has_outer_peer = false;
};

std::vector<HeldSocket> unix_sockets_of(const std::vector<pid_t>& pids) {
  std::map<std::string, pid_t> holders;
  for (const pid_t pid : pids) {
    for (const auto& [number, target] : descriptors_of(pid)) {
      if (target.starts_with("socket:")) holders[target] = pid;
    }
  }
  std::vector<HeldSocket> sockets;
  if (holders.empty()) return sockets;
  const auto holder_of = [&](uint32_t inode) { return holders.find(fmt::format("socket:[{}]", inode)); };
  for (const UnixRow& row : unix_table()) {
    if (const auto holder = holder_of(row.inode); holder != holders.end())
      sockets.push_back({holder->second, row.name, row.peer != 0 && holder_of(row.peer) == holders.end()});
  }
  return sockets;
}

/// The driver's own connections are left out, since a park closes them.
Finding outer_connection(const std::vector<HeldSocket>& sockets) {
  using std::string_view_literals::operator""sv;
  for (const HeldSocket& socket : sockets) {
    if (socket.has_outer_peer && !socket.name.starts_with("\0cuda-uvmfd"sv))
      return describe_process(socket.holder) + " has a Unix connection to a process outside the job";
  }
  return std::nullopt;
}

/// Whether root can make and remove `path` at a restore without being led somewhere else by a link.
bool safe_to_recreate(const StoreSubject& job, const std::string& path) {
  if (job.owner == 0) return true;
  if (!is_plain(path)) return false;
  if (!is_below(path, kJobTmpfs)) return is_fixed(parent_of(path));
  const auto directory = open_without_links(proc_path(job.init, "root"), parent_of(path), O_PATH);
  return directory || directory.error().os_code == ENOENT;
}

/// Shared memory that /proc shows with a name, though it never had one.
bool is_anonymous(const OpenFile& open, dev_t anonymous_device) {
  return open.status.st_dev == anonymous_device || open.file.path() == "/anon_hugepage" ||
         open.file.path() == "/[aio]";
}

dev_t anonymous_device() {
  const Fd memory(::memfd_create("probe", MFD_CLOEXEC));
  struct stat status {};
  ::fstat(memory.get(), &status);
  return status.st_dev;
}

Finding file_obstacle(const StoreSubject& job) {
  const dev_t anonymous = anonymous_device();
  for (const OpenFile& open : open_files(job.init, job.pids)) {
    const std::string& path = open.file.path();
    if (job.device_directory && path.starts_with(*job.device_directory + "/nvidia")) {
      return fmt::format("{} still has {} open, as a child forked without the shim or a user of NVML does",
                         describe_process(open.pid), path);
    }
    if (job.owner != 0 && keeps_openers_rights(path, (open.file.access() & W_OK) != 0)) {
      return fmt::format("{} has {} open, which would come back with root's rights",
                         describe_process(open.pid), path);
    }
    if (is_anonymous(open, anonymous) || path.starts_with("/proc/")) continue;
    const bool inside = is_below(path, kJobTmpfs);
    const bool other_name =
        open.unlinked ? open.status.st_nlink > 0 : path.find("/.nfs") != std::string::npos;
    if ((other_name && !inside) || (open.unlinked && !safe_to_recreate(job, path))) {
      return fmt::format("{} has the deleted file {} open; keep such files in $TMPDIR",
                         describe_process(open.pid), path);
    }
  }
  return std::nullopt;
}

/// The kernel lets CRIU give a process its program back only if root may run that. Asking may mean waiting
/// for a file server.
Finding program_obstacle(pid_t pid) {
  const std::string program = proc_path(pid, "exe");
  if (::access(program.c_str(), X_OK) == 0 || errno != EACCES) return std::nullopt;
  const auto path = read_link(program);
  if (!path) return std::nullopt;
  return fmt::format("{} runs {}, which root may not, as on a root-squashed share; `chmod o+x` mends that",
                     describe_process(pid), *path);
}

Finding process_obstacle(pid_t pid, pid_t init) {
  if (nested_pids(pid).size() > 2) return describe_process(pid) + " is in a nested PID namespace";
  for (const char* kind : {"ns/mnt", "ns/user", "ns/net"}) {
    const auto own = read_link(proc_path(pid, kind));
    const auto jobs = read_link(proc_path(init, kind));
    if (own && jobs && *own != *jobs)
      return describe_process(pid) + " has namespaces of its own, as in a container";
  }
  for (const Descriptor& descriptor : descriptors_of(pid)) {
    if (descriptor.target == "anon_inode:[io_uring]") return describe_process(pid) + " has an io_uring open";
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> park_obstacle(const std::vector<pid_t>& pids) {
  // PyTorch maps the NCCL library whether or not it is used. A communicator shows by these names.
  std::vector<pid_t> ranks;
  for (const HeldSocket& socket : unix_sockets_of(pids)) {
    if (socket.name.find("/nccl-socket-") != std::string::npos) ranks.push_back(socket.holder);
  }
  for (const pid_t pid : pids) {
    for (const Mapping& mapping : mappings_of(pid)) {
      if (mapping.path.starts_with("/dev/shm/nccl-")) ranks.push_back(pid);
    }
  }
  // A rank's forked children inherit those names, and are not ranks.
  const std::vector<pid_t> holders = ranks;
  std::erase_if(ranks,
                [&](pid_t pid) { return contains(holders, read_process_stat(pid).value_or({}).parent); });
  const auto other =
      std::find_if(ranks.begin(), ranks.end(), [&](pid_t pid) { return pid != ranks.front(); });
  if (other == ranks.end()) return std::nullopt;
  return fmt::format("{} and {} are NCCL ranks, which the driver cannot checkpoint",
                     describe_process(ranks.front()), describe_process(*other));
}

std::optional<std::string> store_obstacle(const StoreSubject& job) {
  for (const pid_t pid : job.pids) {
    if (Finding finding = process_obstacle(pid, job.init)) return finding;
    if (Finding finding = job.may_wait ? program_obstacle(pid) : std::nullopt) return finding;
  }
  const std::vector<HeldSocket> sockets = unix_sockets_of(job.pids);
  for (const auto& [pid, name, has_outer_peer] : sockets) {
    if (name.empty() || name.starts_with('\0') || safe_to_recreate(job, name)) continue;
    return fmt::format("{} has a socket at {}; keep sockets in $TMPDIR", describe_process(pid), name);
  }
  if (Finding finding = outer_connection(sockets)) return finding;
  return file_obstacle(job);
}

}  // namespace gpurota::ckpt
