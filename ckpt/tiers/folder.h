// A directory that others may be changing. It is held open, and no link below it is ever followed.
#pragma once

#include <sys/types.h>

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/fd.h"
#include "base/units.h"
#include "ckpt/tiers/transfer.h"

namespace gpurota::ckpt::tiers {

class Folder {
 public:
  static Result<Folder> open(const std::string& path);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] int fd() const { return fd_.get(); }

  [[nodiscard]] Result<Folder> enter(const std::string& name) const;
  /// Makes it durably, for its owner alone, unless it is there.
  [[nodiscard]] Result<Folder> make(const std::string& name) const;
  [[nodiscard]] Result<std::vector<std::string>> list() const;

  struct File {
    Fd fd;
    Bytes size;
  };
  /// Fails with EINVAL for anything but a regular file.
  [[nodiscard]] Result<File> read(const std::string& name) const;
  [[nodiscard]] Result<std::string> read_whole(const std::string& name, size_t limit) const;
  /// It must be new.
  [[nodiscard]] Result<Fd> create(const std::string& name) const;
  [[nodiscard]] Result<> write_whole(const std::string& name, std::string_view data) const;
  [[nodiscard]] Result<> link(const std::string& name, const Folder& to, const std::string& new_name) const;
  [[nodiscard]] Result<> rename(const std::string& name, const std::string& new_name) const;
  /// With all that is below it. A missing name is success.
  [[nodiscard]] Result<> remove(const std::string& name, Transfer& transfer) const;
  [[nodiscard]] Result<> sync() const;

  /// The size of the files at or below `name` that are not yet in `seen`, so hard links count once.
  [[nodiscard]] Bytes measure(const std::string& name, std::set<ino_t>& seen, Transfer& transfer) const;

 private:
  Folder(Fd fd, std::string path, int depth) : fd_(std::move(fd)), path_(std::move(path)), depth_(depth) {}

  Fd fd_;
  std::string path_;
  int depth_;
};

/// For a draft, which no other host must name alike: 32 hexadecimal digits.
Result<std::string> random_name();

}  // namespace gpurota::ckpt::tiers
