#include "base/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

namespace gpurota {

namespace fs = std::filesystem;

namespace {

Error fail_code(std::string_view verb, const std::string& path, const std::error_code& code) {
  return {fmt::format("cannot {} {}: {}", verb, path, code.message()), code.value()};
}

}  // namespace

Result<Fd> open_file(const std::string& path, int flags, mode_t mode) {
  Fd fd(::open(path.c_str(), flags | O_CLOEXEC, mode));
  if (!fd) return fail_errno("cannot open {}", path);
  return fd;
}

Result<std::string> read_all(int fd, size_t limit) {
  std::string text;
  std::array<char, 65536> buffer;
  for (;;) {
    const ssize_t got = ::read(fd, buffer.data(), buffer.size());
    if (got == 0) return text;
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) return fail_errno("cannot read");
    text.append(buffer.data(), got);
    if (text.size() > limit) return fail("larger than {} bytes", limit);
  }
}

Result<std::string> read_file(const std::string& path, size_t limit) {
  const Fd fd = TRY(open_file(path, O_RDONLY));
  auto text = read_all(fd.get(), limit);
  if (!text) return text.error().within(path);
  return text;
}

Result<> write_all(int fd, std::string_view data) {
  while (!data.empty()) {
    const ssize_t put = ::write(fd, data.data(), data.size());
    if (put < 0 && errno == EINTR) continue;
    if (put < 0) return fail_errno("cannot write");
    data.remove_prefix(put);
  }
  return {};
}

Result<> write_existing(const std::string& path, std::string_view data) {
  const Fd fd = TRY(open_file(path, O_WRONLY));
  if (auto written = write_all(fd.get(), data); !written) return written.error().within(path);
  return {};
}

Result<> replace_file(const std::string& path, std::string_view data, mode_t mode) {
  const std::string draft = path + ".new";
  ::unlink(draft.c_str());
  const Fd fd = TRY(open_file(draft, O_WRONLY | O_CREAT | O_EXCL, mode));
  const auto install = [&]() -> Result<> {
    TRY(write_all(fd.get(), data));
    if (::fchmod(fd.get(), mode) != 0 || ::fsync(fd.get()) != 0) return fail_errno("cannot sync");
    if (::rename(draft.c_str(), path.c_str()) != 0) return fail_errno("cannot rename");
    return {};
  };
  if (auto installed = install(); !installed) {
    ::unlink(draft.c_str());
    return installed.error().within(path);
  }
  return sync_path(parent_of(path));
}

Result<> rename_path(const std::string& from, const std::string& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) return fail_errno("cannot rename {} to {}", from, to);
  return {};
}

Result<> reserve_room(int fd, off_t bytes) {
  if (::fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, bytes) != 0 && errno != EOPNOTSUPP)
    return fail_errno("cannot make room");
  return {};
}

Result<> sync_path(const std::string& path) {
  const Fd fd = TRY(open_file(path, O_RDONLY));
  if (::fsync(fd.get()) != 0) return fail_errno("cannot sync {}", path);
  return {};
}

Result<> make_directories(const std::string& path, mode_t mode) {
  struct stat status {};
  if (::stat(path.c_str(), &status) == 0) {
    if (S_ISDIR(status.st_mode)) return {};
    return Error{path + " is not a directory", ENOTDIR};
  }
  if (const std::string parent = parent_of(path); parent != path) TRY(make_directories(parent, mode));
  if (::mkdir(path.c_str(), mode) != 0) {
    if (errno == EEXIST) return {};
    return fail_errno("cannot create {}", path);
  }
  if (::chmod(path.c_str(), mode) != 0) return fail_errno("cannot set the mode of {}", path);
  return {};
}

Result<> remove_tree(const std::string& path) {
  std::error_code code;
  // It gives up if another thread takes an entry first, as a prune may while a job's directory is deleted.
  constexpr int kMostTries = 1000;
  for (int tries = 0; tries < kMostTries; ++tries) {
    fs::remove_all(path, code);
    if (code != std::errc::no_such_file_or_directory) break;
  }
  if (code) return fail_code("remove", path, code);
  return {};
}

Result<std::vector<std::string>> list_directory(const std::string& path) {
  std::error_code code;
  std::vector<std::string> names;
  for (fs::directory_iterator entry(path, code); !code && entry != fs::directory_iterator();
       entry.increment(code)) {
    names.push_back(entry->path().filename());
  }
  if (code) return fail_code("list", path, code);
  std::sort(names.begin(), names.end());
  return names;
}

Result<std::string> read_link(const std::string& path) {
  std::array<char, PATH_MAX> target;
  const ssize_t length = ::readlink(path.c_str(), target.data(), target.size());
  if (length < 0) return fail_errno("cannot read the link {}", path);
  return std::string(target.data(), length);
}

Result<std::string> absolute_path(const std::string& path) {
  std::error_code code;
  fs::path full = fs::absolute(path, code);
  if (!code) full = fs::weakly_canonical(full, code);
  if (code) return fail_code("resolve", path, code);
  return (full.has_filename() ? full : full.parent_path()).string();
}

std::string parent_of(const std::string& path) {
  const size_t slash = path.find_last_of('/');
  if (slash == std::string::npos) return ".";
  return slash == 0 ? "/" : path.substr(0, slash);
}

std::string descriptor_path(int fd) { return fmt::format("/proc/self/fd/{}", fd); }

bool path_exists(const std::string& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0;
}

Result<double> modified_at(const std::string& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) return fail_errno("cannot look at {}", path);
  return static_cast<double>(status.st_mtim.tv_sec) + static_cast<double>(status.st_mtim.tv_nsec) * 1e-9;
}

Result<size_t> free_bytes(const std::string& path) {
  struct statvfs disk {};
  if (::statvfs(path.c_str(), &disk) != 0) return fail_errno("cannot look at {}", path);
  return disk.f_bavail * disk.f_frsize;
}

Result<Fd> try_lock(const std::string& path) {
  Fd fd = TRY(open_file(path, O_RDWR | O_CREAT | O_NOFOLLOW));
  if (::flock(fd.get(), LOCK_EX | LOCK_NB) != 0) return fail_errno("cannot lock {}", path);
  return fd;
}

Result<TempDirectory> TempDirectory::create(const std::string& prefix) {
  std::string path = prefix + "XXXXXX";
  if (::mkdtemp(path.data()) == nullptr)
    return fail_errno("cannot create a directory in {}", parent_of(prefix));
  return TempDirectory(std::move(path));
}

TempDirectory::~TempDirectory() {
  if (!path_.empty()) (void)remove_tree(path_);
}

}  // namespace gpurota
