#include "ckpt/files/held_files.h"

#include <fcntl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/files.h"
#include "base/text.h"
#include "ckpt/as_user.h"
#include "ckpt/files/safe_paths.h"
#include "ckpt/procfs.h"

namespace gpurota::ckpt {

namespace {

constexpr std::string_view kDeleted = " (deleted)";

bool same_file(const struct stat& a, const struct stat& b) {
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

std::string mapping_link(pid_t pid, const Mapping& mapping) {
  return proc_path(pid, fmt::format("map_files/{:x}-{:x}", mapping.start, mapping.end));
}

/// From what the kernel has cached, so that a file server that hangs does not hang the caller.
bool stat_cached(const std::string& path, struct stat& status) {
  struct statx found {};
  if (::statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC, STATX_BASIC_STATS, &found) != 0) return false;
  status.st_dev = makedev(found.stx_dev_major, found.stx_dev_minor);
  status.st_ino = found.stx_ino;
  status.st_mode = found.stx_mode;
  status.st_nlink = found.stx_nlink;
  status.st_size = static_cast<off_t>(found.stx_size);
  return true;
}

/// Follows one of /proc's links to an open file. The link's own mode says how the file was opened.
std::optional<OpenFile> examine(pid_t pid, const std::string& link) {
  OpenFile open{.pid = pid};
  struct stat opened_for {};
  std::string path = read_link(link).value_or("");
  if (!path.starts_with('/') || !stat_cached(link, open.status) || ::lstat(link.c_str(), &opened_for) != 0) {
    return std::nullopt;
  }
  if (path.ends_with(kDeleted)) {
    struct stat named {};
    open.unlinked =
        ::lstat((proc_path(pid, "root") + path).c_str(), &named) != 0 || !same_file(named, open.status);
    if (open.unlinked) path.resize(path.size() - kDeleted.size());
  }
  open.file.set_path(path);
  open.file.set_access(((opened_for.st_mode & S_IRUSR) != 0 ? R_OK : 0) |
                       ((opened_for.st_mode & S_IWUSR) != 0 ? W_OK : 0));
  if (S_ISREG(open.status.st_mode)) {
    open.file.set_size(open.status.st_size);
    open.file.set_mode(open.status.st_mode);
  }
  return open;
}

/// CRIU lets a file change length only if it is open for appending and nothing else.
bool only_appends(pid_t pid, int number) {
  const std::string field = descriptor_field(pid, number, "flags").value_or("");
  const int flags = parse_number<int>(field, 8).value_or(0);
  return (flags & O_ACCMODE) == O_WRONLY && (flags & O_APPEND) != 0;
}

void add_open_files(pid_t pid, std::vector<OpenFile>& files) {
  const pid_t inside = pid_in_job(pid);
  const auto add = [&](const std::string& link, const auto& complete) {
    auto open = examine(pid, link);
    if (!open) return;
    open->file.set_pid(inside);
    complete(open->file);
    files.push_back(*std::move(open));
  };
  for (const Descriptor& descriptor : descriptors_of(pid)) {
    add(descriptor_link(pid, descriptor.number), [&](proto::HeldFile& file) {
      file.set_fd(descriptor.number);
      if (only_appends(pid, descriptor.number)) file.clear_size();
    });
  }
  for (const Mapping& mapping : mappings_of(pid)) {
    add(mapping_link(pid, mapping), [&](proto::HeldFile& file) { file.set_mapped_at(mapping.start); });
  }
  add(proc_path(pid, "cwd"), [](proto::HeldFile& file) {
    file.set_working_directory(true);
    file.set_access(X_OK);
  });
}

std::string link_to(pid_t pid, const std::vector<Mapping>& mappings, const proto::HeldFile& file) {
  if (file.has_fd()) return descriptor_link(pid, file.fd());
  if (!file.has_mapped_at()) return proc_path(pid, "cwd");
  // Neighbouring mappings of one file can come back as one.
  const auto covering = std::partition_point(mappings.begin(), mappings.end(),
                                             [&](const Mapping& m) { return m.end <= file.mapped_at(); });
  return covering != mappings.end() && covering->start <= file.mapped_at() ? mapping_link(pid, *covering)
                                                                           : "";
}

}  // namespace

std::vector<OpenFile> open_files(pid_t init, const std::vector<pid_t>& pids) {
  std::vector<OpenFile> files;
  for (const pid_t pid : pids) add_open_files(pid, files);
  const auto mount_of = [](pid_t pid, int number) { return descriptor_field(pid, number, "mnt_id"); };
  // CRIU knows a handed file by its mount too: the same log opened by its path is an ordinary file.
  for (const int handed : {kLogDescriptor, kStatusDescriptor}) {
    struct stat status {};
    if (!stat_cached(descriptor_link(init, handed), status)) continue;
    std::erase_if(files, [&](const OpenFile& open) {
      return same_file(open.status, status) && open.file.has_fd() &&
             mount_of(open.pid, open.file.fd()) == mount_of(init, handed);
    });
  }
  return files;
}

void list_held_files(const std::vector<OpenFile>& files, proto::ImageManifest& manifest) {
  for (const OpenFile& open : files) {
    const std::string& path = open.file.path();
    if (open.unlinked || is_below(path, kJobTmpfs) || made_by_restore(path)) continue;
    *manifest.add_files() = open.file;
  }
}

Result<struct stat> reach_held_file(const std::string& root, const proto::HeldFile& file) {
  const Fd fd = TRY(open_without_links(root, file.path(), O_PATH));
  struct stat status {};
  if (::fstat(fd.get(), &status) != 0) return fail_errno("cannot examine {}", file.path());
  const std::string link = descriptor_path(fd.get());
  if (status.st_uid != ::geteuid() &&
      ::faccessat(AT_FDCWD, link.c_str(), static_cast<int>(file.access()), AT_EACCESS) != 0) {
    return fail_errno("its owner can no longer open {}", file.path());
  }
  return status;
}

Result<> verify_restored_files(const proto::ImageManifest& manifest, const proto::User& owner, pid_t init) {
  std::map<pid_t, std::pair<pid_t, std::vector<Mapping>>> processes;
  for (const pid_t pid : process_family(init)) processes[pid_in_job(pid)] = {pid, mappings_of(pid)};
  std::vector<OpenFile> held;
  for (const proto::HeldFile& file : manifest.files()) {
    const auto& [pid, mappings] = processes[file.pid()];
    if (mappings.empty()) return Error{kDiedInRestore};
    auto open = examine(pid, link_to(pid, mappings, file));
    if (!open || open->unlinked || open->file.path() != file.path()) {
      return fail("{} was replaced while the job was being restored", file.path());
    }
    open->file = file;
    held.push_back(*std::move(open));
  }
  const Fd root = TRY(open_file(proc_path(init, "root"), O_PATH | O_DIRECTORY));
  return as_user(owner, [&]() -> Result<> {
    for (const OpenFile& open : held) {
      const struct stat status = TRY(reach_held_file(descriptor_path(root.get()), open.file));
      if (!same_file(status, open.status)) {
        return fail("{} was replaced while the job was being restored", open.file.path());
      }
    }
    return {};
  });
}

}  // namespace gpurota::ckpt
