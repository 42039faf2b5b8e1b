#include "cli/log_reader.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/files.h"
#include "cli/command.h"
#include "cli/output.h"

namespace gpurota::cli {

namespace {

constexpr off_t kPiece = 1 << 20;

std::string as_glob(std::string_view pattern) {
  std::string wildcards;
  for (size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] == '%') {
      wildcards += '*';
      ++i;
      continue;
    }
    if (std::string_view("*?[\\").find(pattern[i]) != std::string_view::npos) wildcards += '\\';
    wildcards += pattern[i];
  }
  return wildcards;
}

}  // namespace

FileSizes sizes_of_possible_logs(const std::string& pattern) {
  FileSizes sizes;
  glob_t found{};
  ::glob(as_glob(pattern).c_str(), GLOB_NOSORT | GLOB_PERIOD, nullptr, &found);
  for (size_t i = 0; i < found.gl_pathc; ++i) {
    struct stat status {};
    if (::stat(found.gl_pathv[i], &status) == 0) sizes[{status.st_dev, status.st_ino}] = status.st_size;
  }
  ::globfree(&found);
  return sizes;
}

Result<> LogReader::open_if_replaced() {
  // Opening again also makes a network file system look for what other hosts have written.
  auto file = open_file(path_, O_RDONLY | O_NONBLOCK | O_NOCTTY);
  if (!file && file.error().os_code == ENOENT) return {};
  if (!file) return refuse("{}", file.error().message);
  struct stat status {};
  if (::fstat(file->get(), &status) != 0) return fail_errno("cannot examine {}", path_);
  const std::pair identity{status.st_dev, status.st_ino};
  if (!S_ISREG(status.st_mode) || (file_ && identity == identity_)) return {};
  file_ = *std::move(file);
  identity_ = identity;
  offset_ = skip_[identity];
  skip_.clear();
  return {};
}

Result<std::string> LogReader::read() {
  const auto has_more = [&] {
    struct stat status {};
    if (!file_ || ::fstat(file_.get(), &status) != 0) return false;
    size_ = status.st_size;
    if (size_ < offset_) offset_ = 0;
    return offset_ < size_;
  };
  if (!has_more()) TRY(open_if_replaced());
  if (!has_more()) return std::string();
  std::string piece(std::min(size_ - offset_, kPiece), '\0');
  const ssize_t got = ::pread(file_.get(), piece.data(), piece.size(), offset_);
  if (got < 0) return fail_errno("cannot read {}", path_);
  offset_ += got;
  piece.resize(got);
  return piece;
}

Result<> LogReader::print_new() {
  std::string piece = TRY(read());
  // A job that writes faster than this prints must not keep the caller here.
  for (const off_t end = size_; !piece.empty(); piece = TRY(read())) {
    print(piece);
    if (output_failed()) return fail("cannot write to standard output");
    if (offset_ >= end) break;
  }
  return {};
}

}  // namespace gpurota::cli
