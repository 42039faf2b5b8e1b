#include "ckpt/tiers/folder.h"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>

#include <array>
#include <cstdio>

#include "base/files.h"

namespace gpurota::ckpt::tiers {

namespace {

constexpr int kDeepest = 8;

}  // namespace

Result<Folder> Folder::open(const std::string& path) {
  return Folder(TRY(open_file(path, O_RDONLY | O_DIRECTORY)), path, 0);
}

Result<Folder> Folder::enter(const std::string& name) const {
  if (depth_ == kDeepest) return fail("{} is too deep", path_);
  Fd inner(::openat(fd(), name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!inner) return fail_errno("cannot open {}/{}", path_, name);
  return Folder(std::move(inner), path_ + "/" + name, depth_ + 1);
}

Result<Folder> Folder::make(const std::string& name) const {
  if (::mkdirat(fd(), name.c_str(), 0700) == 0) {
    TRY(sync());
  } else if (errno != EEXIST) {
    return fail_errno("cannot create {}/{}", path_, name);
  }
  return enter(name);
}

Result<std::vector<std::string>> Folder::list() const {
  auto names = list_directory(descriptor_path(fd()));
  if (!names) return names.error().within(path_);
  return names;
}

Result<Folder::File> Folder::read(const std::string& name) const {
  struct stat status {};
  const auto not_a_file = [&] { return Error{fmt::format("{}/{} is not a file", path_, name), EINVAL}; };
  // Merely opening a device can have an effect.
  if (::fstatat(fd(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISREG(status.st_mode))
    return not_a_file();
  Fd file(::openat(fd(), name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  if (!file || ::fstat(file.get(), &status) != 0) return fail_errno("cannot open {}/{}", path_, name);
  if (!S_ISREG(status.st_mode)) return not_a_file();
  return File{std::move(file), Bytes{static_cast<uint64_t>(status.st_size)}};
}

Result<std::string> Folder::read_whole(const std::string& name, size_t limit) const {
  const File file = TRY(read(name));
  if (file.size.count > limit) return Error{fmt::format("{}/{} is too large", path_, name), EINVAL};
  auto text = read_all(file.fd.get(), limit);
  if (!text) return text.error().within(path_ + "/" + name);
  return text;
}

Result<Fd> Folder::create(const std::string& name) const {
  Fd file(::openat(fd(), name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file) return fail_errno("cannot create {}/{}", path_, name);
  return file;
}

Result<> Folder::write_whole(const std::string& name, std::string_view data) const {
  const Fd file = TRY(create(name));
  if (const auto written = write_all(file.get(), data); !written)
    return written.error().within(path_ + "/" + name);
  if (::fsync(file.get()) != 0) return fail_errno("cannot write {}/{}", path_, name);
  return {};
}

Result<> Folder::link(const std::string& name, const Folder& to, const std::string& new_name) const {
  if (::linkat(fd(), name.c_str(), to.fd(), new_name.c_str(), 0) != 0)
    return fail_errno("cannot create {}/{}", to.path_, new_name);
  return {};
}

Result<> Folder::rename(const std::string& name, const std::string& new_name) const {
  if (::renameat(fd(), name.c_str(), fd(), new_name.c_str()) != 0)
    return fail_errno("cannot create {}/{}", path_, new_name);
  return sync();
}

Result<> Folder::remove(const std::string& name, Transfer& transfer) const {
  TRY(transfer.advance());
  if (::unlinkat(fd(), name.c_str(), 0) == 0 || errno == ENOENT) return {};
  if (const auto inner = enter(name)) {
    for (const std::string& entry : TRY(inner->list())) TRY(inner->remove(entry, transfer));
  }
  if (::unlinkat(fd(), name.c_str(), AT_REMOVEDIR) == 0 || errno == ENOENT) return {};
  return fail_errno("cannot remove {}/{}", path_, name);
}

Result<> Folder::sync() const {
  // Some file systems have nothing to sync for a directory, and say so.
  if (::fsync(fd()) != 0 && errno != EINVAL) return fail_errno("cannot sync {}", path_);
  return {};
}

Bytes Folder::measure(const std::string& name, std::set<ino_t>& seen, Transfer& transfer) const {
  struct stat status {};
  if (!transfer.advance() || ::fstatat(fd(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) return {};
  if (!S_ISDIR(status.st_mode))
    return {seen.insert(status.st_ino).second ? static_cast<uint64_t>(status.st_size) : 0};
  Bytes total;
  if (const auto inner = enter(name)) {
    for (const std::string& entry : inner->list().value_or({}))
      total += inner->measure(entry, seen, transfer);
  }
  return total;
}

Result<std::string> random_name() {
  std::array<uint64_t, 2> words{};
  if (::getrandom(words.data(), sizeof words, 0) != sizeof words)
    return fail_errno("cannot get random bytes");
  return fmt::format("{:016x}{:016x}", words[0], words[1]);
}

}  // namespace gpurota::ckpt::tiers
