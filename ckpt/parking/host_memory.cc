#include "ckpt/parking/host_memory.h"

#include "base/text.h"
#include "ckpt/procfs.h"

namespace gpurota::ckpt {

namespace {

Bytes meminfo(std::string_view name) {
  const std::string field = proc_field("/proc/meminfo", name).value_or("");
  return {parse_number<uint64_t>(field.substr(0, field.find(' '))).value_or(0) * 1024};
}

}  // namespace

Bytes HostMemory::total() { return meminfo("MemTotal"); }

Bytes HostMemory::available() { return meminfo("MemAvailable"); }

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
