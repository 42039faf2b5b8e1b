#include "ckpt/files/rewind.h"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "base/files.h"
#include "base/text.h"
#include "ckpt/files/file_identity.h"
#include "ckpt/files/safe_paths.h"

namespace gpurota::ckpt {

namespace {

constexpr size_t kFilesNamed = 8;
constexpr int kMostCopies = 10000;
constexpr size_t kCopyStep = size_t{1} << 30;

Result<Fd> open_grown(const proto::WrittenFile& file) {
  // O_NONBLOCK, or a FIFO put there would hold the supervisor for ever.
  Fd fd = TRY(open_without_links("/", file.path(), O_RDWR | O_NONBLOCK | O_NOCTTY));
  if (file.ending().empty() || ending_of(fd.get(), file.size()).value_or("") != file.ending())
    return fail("{} has been written anew since its image was made, so cutting it back cannot mend it",
                file.path());
  return fd;
}

Result<> copy_all(int from, int to) {
  // The first way lets the file system share the blocks, or its server do the copying.
  ssize_t copied = 0;
  while ((copied = ::copy_file_range(from, nullptr, to, nullptr, kCopyStep, 0)) > 0) {
  }
  if (copied < 0) {
    while ((copied = ::sendfile(to, from, nullptr, kCopyStep)) > 0) {
    }
  }
  if (copied < 0 || ::fsync(to) != 0) return fail_errno("cannot copy it");
  return {};
}

bool rename_unless_taken(int directory, const std::string& from, const std::string& to) {
  if (::renameat2(directory, from.c_str(), directory, to.c_str(), RENAME_NOREPLACE) == 0) return true;
  // NFS has no such rename.
  if (errno != EINVAL || ::linkat(directory, from.c_str(), directory, to.c_str(), 0) != 0) return false;
  ::unlinkat(directory, from.c_str(), 0);
  return true;
}

/// Returns the name that the copy has, once that is durable.
Result<std::string> keep_aside(int file, mode_t mode, int directory, const std::string& name) {
  for (int number = 1; number <= kMostCopies; ++number) {
    const std::string kept = fmt::format("{}.before-rewind-{}", name, number);
    const std::string partial = kept + ".partial";
    struct stat taken {};
    if (::fstatat(directory, kept.c_str(), &taken, AT_SYMLINK_NOFOLLOW) == 0) continue;
    const Fd copy(::openat(directory, partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode & 0600));
    if (!copy && errno == EEXIST) continue;
    if (!copy) return fail_errno("cannot create {}", partial);
    Result<> made = copy_all(file, copy.get());
    if (made && !rename_unless_taken(directory, partial, kept)) made = fail_errno("cannot create {}", kept);
    if (!made) {
      ::unlinkat(directory, partial.c_str(), 0);
      return made.error();
    }
    if (::fsync(directory) != 0 && errno != EINVAL) return fail_errno("cannot sync its directory");
    return kept;
  }
  return fail("it has {} copies already", kMostCopies);
}

}  // namespace

std::vector<std::string> checkpoint_notes(const proto::ImageManifest& manifest, bool rewind_files) {
  std::vector<std::string> paths;
  for (const proto::WrittenFile& file : manifest.dependencies().written()) paths.push_back(file.path());
  if (paths.empty()) return {};
  const std::string named = join_some(paths, kFilesNamed);
  if (rewind_files) {
    return {fmt::format(
        "it has {} open for writing: before it goes on from this checkpoint, a file that has grown "
        "is kept aside and cut back, but what was overwritten in place is not undone",
        named)};
  }
  return {fmt::format(
      "it has {} open for writing, and cannot go on from this checkpoint once the length of such a "
      "file changes: open files for appending only, or submit with --rewind-files",
      named)};
}

Result<> check_rewind(const proto::WrittenFile& file) {
  TRY(open_grown(file));
  return {};
}

Result<std::string> rewind_file(const proto::WrittenFile& file) {
  const std::string& path = file.path();
  const std::string name(base_name(path));
  const Fd grown = TRY(open_grown(file));
  const Fd directory = TRY(open_without_links("/", parent_of(path), O_RDONLY | O_DIRECTORY));
  struct stat before {};
  struct stat after {};
  ::fstat(grown.get(), &before);
  const auto kept = keep_aside(grown.get(), before.st_mode, directory.get(), name);
  if (!kept) return kept.error().within(fmt::format("cannot keep {} aside", path));
  ::fstat(grown.get(), &after);
  if (after.st_size != before.st_size)
    return fail("something else is writing {}, so it was not cut back", path);
  if (::ftruncate(grown.get(), static_cast<off_t>(file.size())) != 0 || ::fsync(grown.get()) != 0)
    return fail_errno("cannot cut {} back", path);
  return path.substr(0, path.size() - name.size()) + *kept;
}

}  // namespace gpurota::ckpt
