#include "ckpt/files/safe_paths.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/files.h"

namespace gpurota::ckpt {

bool is_below(std::string_view path, std::string_view directory) {
  return path.starts_with(directory) && (path.size() == directory.size() || path[directory.size()] == '/');
}

bool made_by_restore(std::string_view path) {
  return is_below(path, "/proc") || is_below(path, "/dev/pts") || path == "/dev/ptmx";
}

bool keeps_openers_rights(std::string_view path, bool written) {
  if (is_below(path, "/proc")) return written || path.ends_with("/mem") || path.ends_with("/pagemap");
  return written &&
         (is_below(path, "/sys") || path.ends_with("/cgroup.procs") || path.ends_with("/cgroup.threads"));
}

bool is_plain(std::string_view path) {
  const std::string closed = std::string(path) + "/";
  const auto has = [&](std::string_view part) { return closed.find(part) != std::string::npos; };
  return path.starts_with('/') && !has("//") && !has("/./") && !has("/../");
}

bool is_fixed(const std::string& directory) {
  struct stat self {};
  struct stat parent {};
  if (directory == "/") return true;
  const std::string above = parent_of(directory);
  if (::lstat(directory.c_str(), &self) != 0 || ::lstat(above.c_str(), &parent) != 0) return false;
  const bool shut = (parent.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  const bool sticky = (parent.st_mode & S_ISVTX) != 0 && self.st_uid == 0;
  return S_ISDIR(self.st_mode) && parent.st_uid == 0 && (shut || sticky) && is_fixed(above);
}

Result<Fd> open_without_links(const std::string& root, const std::string& path, int flags, mode_t mode) {
  const Fd directory = TRY(open_file(root, O_PATH | O_DIRECTORY));
  const open_how how{
      .flags = static_cast<uint64_t>(flags | O_CLOEXEC), .mode = mode, .resolve = RESOLVE_NO_SYMLINKS};
  const std::string relative = "./" + path;
  Fd fd(static_cast<int>(::syscall(SYS_openat2, directory.get(), relative.c_str(), &how, sizeof how)));
  if (!fd && errno == ELOOP) return Error{path + " now leads through a symbolic link", ELOOP};
  if (!fd) return fail_errno("cannot open {}", path);
  return fd;
}

}  // namespace gpurota::ckpt
