// Reading a job's log while it is written.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <utility>

#include "base/fd.h"
#include "base/result.h"

namespace gpurota::cli {

/// How long some files were at one moment, by device and inode.
using FileSizes = std::map<std::pair<dev_t, ino_t>, off_t>;

/// The files that the log `pattern` could come to name. Logs are appended to, and a job's id is not known
/// until it may have written, so this is how its own output is told from what was there before.
FileSizes sizes_of_possible_logs(const std::string& pattern);

/// Follows a path, through its creation, truncation or replacement.
class LogReader {
 public:
  explicit LogReader(std::string path, FileSizes skip = {})
      : path_(std::move(path)), skip_(std::move(skip)) {}

  /// The next piece; empty if there is no more for now, or no file yet.
  Result<std::string> read();
  /// Prints what the log holds at this moment and has not yet been read.
  Result<> print_new();

 private:
  Result<> open_if_replaced();

  std::string path_;
  FileSizes skip_;
  Fd file_;
  std::pair<dev_t, ino_t> identity_;
  off_t offset_ = 0;
  off_t size_ = 0;
};

}  // namespace gpurota::cli
