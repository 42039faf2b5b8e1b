#include "ckpt/parking/host_memory.h"

#include "ckpt/procfs.h"

namespace gpurota::ckpt {

Bytes HostMemory::total() { return proc_size("/proc/meminfo", "MemTotal"); }

Bytes HostMemory::available() { return proc_size("/proc/meminfo", "MemAvailable"); }

Result<HostMemory::Reservation> HostMemory::reserve(Bytes bytes) {
  const std::lock_guard lock(mutex_);
  const Bytes spare = available() - floor_ - promised_;
  if (spare < bytes) {
    return fail("it needs {} of host memory and only {} can be spared", format_size(bytes),
                format_size(spare));
  }
  promised_ += bytes;
  return Reservation(this, [bytes](HostMemory* memory) {
    const std::lock_guard release(memory->mutex_);
    memory->promised_ -= bytes;
  });
}

}  // namespace gpurota::ckpt
