#include "base/nvidia/nvml_topology.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <span>

#include "base/hex.h"
#include "base/nvidia/nvml_library.h"

namespace gpurota {

using namespace nvml;

namespace {

struct Links {
  uint32_t to_switches = 0;
  /// By the bus id at the other end.
  std::map<std::string, uint32_t> direct;
};

std::string bus_id_of(const nvmlPciInfo_t& pci) { return {pci.busId, strnlen(pci.busId, sizeof pci.busId)}; }

Links links_of(const Api& api, nvmlDevice_t device) {
  Links links;
  for (unsigned link = 0; link < kMostLinks; ++link) {
    nvmlIntNvLinkDeviceType_t type = NVML_NVLINK_DEVICE_TYPE_UNKNOWN;
    nvmlPciInfo_t far{};
    if (api.raw(api.nvmlDeviceGetNvLinkRemoteDeviceType, device, link, &type) == NVML_SUCCESS &&
        type == NVML_NVLINK_DEVICE_TYPE_SWITCH) {
      ++links.to_switches;
    } else if (api.raw(api.nvmlDeviceGetNvLinkRemotePciInfo_v2, device, link, &far) == NVML_SUCCESS &&
               far.busId[0] != '\0') {
      ++links.direct[bus_id_of(far)];
    }
  }
  return links;
}

std::string domain_of(const Api& api, nvmlDevice_t device) {
  nvmlGpuFabricInfo_v2_t fabric{.version = kFabricInfoVersion};
  if (api.raw(api.nvmlDeviceGetGpuFabricInfoV, device, &fabric) != NVML_SUCCESS) return "";
  if (fabric.state != kFabricCompleted || fabric.status != NVML_SUCCESS) return "";
  const std::span<const unsigned char> id(fabric.clusterUuid);
  // Switches that serve one host alone complete with no UUID.
  if (std::all_of(id.begin(), id.end(), [](unsigned char byte) { return byte == 0; })) return "";
  const auto part = [&](size_t from, size_t size) { return hex(id.subspan(from, size)); };
  return fmt::format("{}-{}-{}-{}-{}.{}", part(0, 4), part(4, 2), part(6, 2), part(8, 2), part(10, 6),
                     fabric.cliqueId);
}

uint32_t nearness_by_pcie(const Api& api, nvmlDevice_t one, nvmlDevice_t other) {
  nvmlGpuTopologyLevel_t level = NVML_TOPOLOGY_SYSTEM;
  if (api.raw(api.nvmlDeviceGetTopologyCommonAncestor, one, other, &level) != NVML_SUCCESS) return 0;
  return 1 + (NVML_TOPOLOGY_SYSTEM - std::clamp(level, NVML_TOPOLOGY_INTERNAL, NVML_TOPOLOGY_SYSTEM)) / 10;
}

std::vector<GpuWiring> wiring_of(const Api& api, const std::vector<std::string>& uuids) {
  std::vector<GpuWiring> gpus(uuids.size(), {.nearness = std::vector<uint32_t>(uuids.size())});
  std::vector<nvmlDevice_t> devices(uuids.size());
  std::vector<Links> links(uuids.size());
  for (size_t i = 0; i < uuids.size(); ++i) {
    if (api.find(uuids[i], devices[i]) != NVML_SUCCESS) continue;
    if (nvmlPciInfo_t pci{}; api.raw(api.nvmlDeviceGetPciInfo_v3, devices[i], &pci) == NVML_SUCCESS)
      gpus[i].pci_bus_id = bus_id_of(pci);
    gpus[i].domain = domain_of(api, devices[i]);
    links[i] = links_of(api, devices[i]);
  }
  for (size_t a = 0; a < gpus.size(); ++a) {
    for (size_t b = 0; b < a; ++b) {
      if (devices[a] == nullptr || devices[b] == nullptr) continue;
      const uint32_t count =
          links[a].direct[gpus[b].pci_bus_id] + std::min(links[a].to_switches, links[b].to_switches);
      gpus[a].nearness[b] = gpus[b].nearness[a] =
          count > 0 ? count * kNearnessOfLink : nearness_by_pcie(api, devices[a], devices[b]);
    }
  }
  return gpus;
}

}  // namespace

std::vector<GpuWiring> find_wiring(const Nvml& /*loaded*/, const std::vector<std::string>& uuids) {
  const auto question = [uuids](const Api& api) -> Result<std::vector<GpuWiring>> {
    return wiring_of(api, uuids);
  };
  return ask(question).value_or(std::vector<GpuWiring>(uuids.size()));
}

}  // namespace gpurota
