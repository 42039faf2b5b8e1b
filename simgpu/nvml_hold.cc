#include "simgpu/nvml_hold.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <optional>

#include "base/text.h"
#include "simgpu/files.h"

namespace gpurota::simgpu {
namespace {

/// The memfd that keeps the descriptor's number taken.
constexpr const char* kPlaceholder = "nvml-suspended";

Fd open_in(const std::string& directory) {
  return Fd(::open((directory + kNvmlFile).c_str(), O_RDONLY | O_CLOEXEC));
}

void lock_gpus(int file, const std::vector<unsigned>& gpus) {
  for (const unsigned gpu : gpus) {
    struct flock use {
      .l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = gpu, .l_len = 1
    };
    ::fcntl(file, F_SETLK, &use);
  }
}

std::optional<int> find_descriptor(const std::string& ending) {
  for (const std::string& path : paths_in("/proc/self/fd")) {
    if (link_target(path).ends_with(ending)) return parse_number<int>(base_name(path));
  }
  return std::nullopt;
}

void replace(int descriptor, const Fd& with) { ::dup3(with.get(), descriptor, O_CLOEXEC); }

}  // namespace

Fd take_nvml_hold(const std::string& directory, const std::vector<unsigned>& gpus) {
  Fd file = open_in(directory);
  lock_gpus(file.get(), gpus);
  return file;
}

void suspend_nvml_hold() {
  if (const auto held = find_descriptor(kNvmlFile))
    replace(*held, Fd(::memfd_create(kPlaceholder, MFD_CLOEXEC)));
}

void resume_nvml_hold(const std::string& directory, const std::vector<unsigned>& gpus) {
  const auto held = find_descriptor(std::string("/memfd:") + kPlaceholder + " (deleted)");
  if (!held) return;
  replace(*held, open_in(directory));
  // Only now, since to close any descriptor of a file ends the process's locks on it.
  lock_gpus(*held, gpus);
}

}  // namespace gpurota::simgpu
