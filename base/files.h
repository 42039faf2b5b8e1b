// Whole-file reads and writes, durable replacement, directories and locks. Paths are plain strings.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

#include "base/fd.h"
#include "base/result.h"

namespace gpurota {

/// open(2), always close-on-exec.
Result<Fd> open_file(const std::string& path, int flags, mode_t mode = 0600);

/// Reads to the end; fails past `limit` bytes.
Result<std::string> read_all(int fd, size_t limit = size_t{1} << 30);
Result<std::string> read_file(const std::string& path, size_t limit = size_t{1} << 30);
Result<> write_all(int fd, std::string_view data);

/// Writes to a file that already exists, such as a control file of the kernel.
Result<> write_existing(const std::string& path, std::string_view data);

/// After a crash, `path` holds either its old content or all of `data`.
Result<> replace_file(const std::string& path, std::string_view data, mode_t mode = 0600);

/// Gives a file or a directory another name. That is not durable yet.
Result<> rename_path(const std::string& from, const std::string& to);

/// Sets room aside for a file's first `bytes`, where its file system can.
Result<> reserve_room(int fd, off_t bytes);

/// fsync of a file or a directory.
Result<> sync_path(const std::string& path);

/// Creates `path` and its missing parents, each with exactly `mode`.
Result<> make_directories(const std::string& path, mode_t mode);

/// Removes a tree without following links. A missing path is success.
Result<> remove_tree(const std::string& path);

/// The sorted names in a directory.
Result<std::vector<std::string>> list_directory(const std::string& path);
Result<std::string> read_link(const std::string& path);

/// `path` made absolute, with the links in its existing part resolved.
Result<std::string> absolute_path(const std::string& path);
std::string parent_of(const std::string& path);
/// A path by which this process reaches what `fd` has open.
std::string descriptor_path(int fd);
bool path_exists(const std::string& path);
/// In Unix seconds.
Result<double> modified_at(const std::string& path);
/// What an ordinary user could still write to the file system that holds `path`.
Result<size_t> free_bytes(const std::string& path);

/// An exclusive flock, held while the descriptor is open. Fails with EWOULDBLOCK if another holds it.
Result<Fd> try_lock(const std::string& path);

/// A new private directory, removed with all that is in it.
class TempDirectory {
 public:
  /// `prefix` is a path to which six random characters are added.
  static Result<TempDirectory> create(const std::string& prefix);
  TempDirectory(TempDirectory&& other) noexcept : path_(std::exchange(other.path_, {})) {}
  TempDirectory& operator=(TempDirectory&&) = delete;
  ~TempDirectory();

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  explicit TempDirectory(std::string path) : path_(std::move(path)) {}
  std::string path_;
};

}  // namespace gpurota
