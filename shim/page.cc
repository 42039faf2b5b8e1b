#include "shim/page.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "shim/settings.h"

namespace gpurota::shim {

control::Page* page = nullptr;

namespace {

const char* try_to_map(int file) {
  if (lseek(file, 0, SEEK_END) < static_cast<off_t>(sizeof(control::Page))) return "the file is too short";
  void* mapping = mmap(nullptr, sizeof(control::Page), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (mapping == MAP_FAILED) return strerror(errno);
  const control::Header& found = static_cast<control::Page*>(mapping)->header;
  const control::Header header{.magic = found.magic, .version = found.version};
  if (header.magic == control::kMagic && header.version == control::kVersion) {
    __atomic_store_n(&page, static_cast<control::Page*>(mapping), __ATOMIC_RELEASE);
    return nullptr;
  }
  munmap(mapping, sizeof(control::Page));
  return header.magic == control::kMagic ? "it is for another version of gpurota"
                                         : "it is not a control page";
}

}  // namespace

bool map_control_page(const char* path) {
  const int file = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK);
  const char* problem = file < 0 ? strerror(errno) : try_to_map(file);
  if (file >= 0) close(file);
  if (problem != nullptr)
    warn("this process cannot be paused, because GPUROTA_CONTROL_PAGE is unusable", problem);
  return problem == nullptr;
}

void wait_at_gate(uint32_t seen, long microseconds) {
  const uint32_t* gate = &page->header.gate;
  if (control::wait_for_change(gate, seen, microseconds) == 0 || errno == EAGAIN) return;
  // To touch a truncated page raises SIGBUS, so wait until the agent has repaired it.
  while (control::wait_for_change(gate, seen + 1, 0) != 0 && errno == EFAULT) usleep(10000);
}

}  // namespace gpurota::shim
