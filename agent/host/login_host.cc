#include "agent/host/login_host.h"

#include <algorithm>
#include <string>
#include <vector>

#include "base/files.h"

namespace gpurota::agent {

namespace {

/// A card whose kernel module has not loaded has no device file, but is on the bus all the same.
bool has_nvidia_card(const std::string& bus) {
  const auto devices = list_directory(bus).value_or(std::vector<std::string>());
  return std::any_of(devices.begin(), devices.end(), [&](const std::string& device) {
    return read_file(bus + "/" + device + "/vendor").value_or("").starts_with("0x10de") &&
           read_file(bus + "/" + device + "/class").value_or("").starts_with("0x03");
  });
}

}  // namespace

bool has_gpu_hardware(const std::string& devices, const std::string& bus) {
  return path_exists(devices + "/nvidia0") || has_nvidia_card(bus);
}

bool is_login_host(const Host& host) {
  return host.gpus.empty() && !has_gpu_hardware(host.config.device_directory, "/sys/bus/pci/devices");
}

}  // namespace gpurota::agent
