#include "shim/devices.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <charconv>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "shim/maps.h"
#include "shim/settings.h"

namespace gpurota::shim {
namespace {

using namespace std::string_view_literals;

char device_prefix[PATH_MAX + sizeof "/nvidia"];

/// Only a new child uses these, and it has one thread. Its stack may be small.
char path_buffer[sizeof device_prefix];
alignas(dirent64) char read_buffer[PATH_MAX];

bool is_device_path(std::string_view path) { return path.starts_with(device_prefix); }

bool is_driver_socket(int fd) {
  sockaddr_un address{};
  socklen_t length = sizeof address;
  return getsockname(fd, reinterpret_cast<sockaddr*>(&address), &length) == 0 &&
         address.sun_family == AF_UNIX &&
         std::string_view(address.sun_path, sizeof address.sun_path).starts_with("\0cuda-uvmfd"sv);
}

bool is_driver_descriptor(int directory, const char* name, int fd) {
  const ssize_t length = readlinkat(directory, name, path_buffer, sizeof path_buffer);
  if (length < 0) return false;
  const std::string_view path(path_buffer, length);
  return path.starts_with("socket:") ? is_driver_socket(fd) : is_device_path(path);
}

void replace_descriptors(int directory, int null) {
  for (long size; (size = syscall(SYS_getdents64, directory, read_buffer, sizeof read_buffer)) > 0;) {
    for (long offset = 0; offset < size;) {
      const auto* entry = reinterpret_cast<const dirent64*>(read_buffer + offset);
      offset += entry->d_reclen;
      int fd = -1;
      std::from_chars(entry->d_name, entry->d_name + strlen(entry->d_name), fd);
      if (fd < 0 || !is_driver_descriptor(directory, entry->d_name, fd)) continue;
      dup3(null, fd, (fcntl(fd, F_GETFD) & FD_CLOEXEC) != 0 ? O_CLOEXEC : 0);
    }
  }
}

void replace_mapping(const Mapping& mapping) {
  (void)mmap(reinterpret_cast<void*>(mapping.start), mapping.end - mapping.start, mapping.protection,
             MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

}  // namespace

void prepare_devices() {
  // The kernel shows paths with their links resolved.
  char resolved[PATH_MAX];
  const char* directory = realpath(device_directory(), resolved) != nullptr ? resolved : device_directory();
  snprintf(device_prefix, sizeof device_prefix, "%s/nvidia", directory);
}

void drop_devices() {
  if (const int maps = open("/proc/self/maps", O_RDONLY | O_CLOEXEC); maps >= 0) {
    find_mappings(maps, device_prefix, replace_mapping);
    close(maps);
  }
  const int directory = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (directory < 0) return;
  if (const int null = open("/dev/null", O_RDWR | O_CLOEXEC); null >= 0) {
    replace_descriptors(directory, null);
    close(null);
  }
  close(directory);
}

}  // namespace gpurota::shim
