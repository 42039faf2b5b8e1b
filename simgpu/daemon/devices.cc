#include "simgpu/daemon/devices.h"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <utility>

#include "base/files.h"
#include "base/nvidia/cuda_driver.h"
#include "base/text.h"
#include "simgpu/health.h"
#include "simgpu/nvml_hold.h"

namespace gpurota::simgpu {
namespace {

/// The file keeps one UUID a line, and only grows.
Result<> assign_uuids(const std::string& path, HostInfo& host) {
  std::string text = path_exists(path) ? TRY(read_file(path)) : "";
  for (size_t known = split(text, "\n").size(); known < host.gpu_count; ++known) {
    cuda::CUuuid uuid{};
    if (getrandom(&uuid, sizeof uuid, 0) != sizeof uuid) return fail_errno("cannot make a UUID");
    text += format_uuid(uuid) + "\n";
  }
  const auto lines = split(text, "\n");
  for (unsigned gpu = 0; gpu < host.gpu_count; ++gpu) {
    const auto uuid = parse_uuid(lines[gpu]);
    if (!uuid)
      return fail("line {} of {} is not a GPU's UUID; remove the file to get new ones", gpu + 1, path);
    host.gpus[gpu].uuid = *uuid;
    host.gpus[gpu].uuid_text.set(lines[gpu]);
  }
  return replace_file(path, text, 0644);
}

/// A character major with no driver behind it, from the ranges that Linux leaves for local use.
Result<unsigned> unused_major() {
  std::string devices = TRY(read_file("/proc/devices"));
  devices = devices.substr(0, devices.find("Block devices:"));
  for (const auto& [first, last] : {std::pair(60U, 63U), std::pair(120U, 127U), std::pair(240U, 254U)}) {
    for (unsigned major = first; major <= last; ++major) {
      if (devices.find(fmt::format("\n{:3} ", major)) == std::string::npos) return major;
    }
  }
  return fail("every local device major is in use; see /proc/devices");
}

Result<> create_nodes(const std::string& directory, unsigned count) {
  const auto node = [&](unsigned gpu) { return fmt::format("{}/nvidia{}", directory, gpu); };
  for (unsigned gpu = 0; gpu < kMaxGpus; ++gpu) ::unlink(node(gpu).c_str());
  const unsigned major = TRY(unused_major());
  for (unsigned gpu = 0; gpu < count; ++gpu) {
    if (::mknod(node(gpu).c_str(), S_IFCHR | 0666, makedev(major, gpu)) != 0) {
      if (errno == EPERM && gpu == 0) return {};
      return fail_errno("cannot create {}", node(gpu));
    }
  }
  return {};
}

}  // namespace

Result<> create_devices(const std::string& directory, HostInfo& host) {
  TRY(assign_uuids(directory + "/uuids", host));
  TRY(create_nodes(directory, host.gpu_count));
  // A client may have a lock in it, so it is not replaced.
  TRY(open_file(directory + kNvmlFile, O_RDONLY | O_CREAT, 0644));
  const ControlFile control{.host = host};
  return replace_file(directory + kControlFile, {reinterpret_cast<const char*>(&control), sizeof control},
                      0644);
}

}  // namespace gpurota::simgpu
