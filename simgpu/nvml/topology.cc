// How the GPUs are wired. Each two share a PCIe switch, and each four a NUMA node.
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <numeric>

#include "simgpu/nvml/session.h"
#include "simgpu/wiring.h"

namespace gpurota::simgpu {
namespace {

constexpr unsigned kLinksOfBridge = 12;

Wiring read_wiring() {
  const Fd file(::open((device_directory() + kWiringFile).c_str(), O_RDONLY | O_CLOEXEC));
  Wiring wiring;
  return file && ::read(file.get(), &wiring, sizeof wiring) == sizeof wiring ? wiring : Wiring{};
}

nvmlReturn_t give_pci(nvmlPciInfo_t* pci, unsigned gpu) {
  *pci = {.bus = (0x10 + gpu) & 0xff};
  std::snprintf(pci->busIdLegacy, sizeof pci->busIdLegacy, "0000:%02X:00.0", pci->bus);
  std::snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", pci->bus);
  return NVML_SUCCESS;
}

unsigned partner_of(unsigned gpu) { return gpu ^ 2U; }

nvmlReturn_t find_far_end(unsigned gpu, unsigned link, nvmlIntNvLinkDeviceType_t* type) {
  if (link >= kMostLinks) return NVML_ERROR_INVALID_ARGUMENT;
  const NvLinks links = read_wiring().links;
  *type = links == NvLinks::kSwitch ? NVML_NVLINK_DEVICE_TYPE_SWITCH : NVML_NVLINK_DEVICE_TYPE_GPU;
  if (links == NvLinks::kSwitch) return NVML_SUCCESS;
  if (links == NvLinks::kNone || link >= kLinksOfBridge) return NVML_ERROR_NOT_SUPPORTED;
  const auto host = read_host(device_directory());
  return host && partner_of(gpu) < host->gpu_count ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

}  // namespace

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  return with_gpu(device, pci, [&](const Session&, unsigned gpu) { return give_pci(pci, gpu); });
}

nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t one, nvmlDevice_t other,
                                                 nvmlGpuTopologyLevel_t* level) {
  return with_gpu(one, level, [&](const Session&, unsigned a) {
    return with_gpu(other, level, [&](const Session&, unsigned b) {
      *level = a == b           ? NVML_TOPOLOGY_INTERNAL
               : a / 2 == b / 2 ? NVML_TOPOLOGY_SINGLE
               : a / 4 == b / 4 ? NVML_TOPOLOGY_NODE
                                : NVML_TOPOLOGY_SYSTEM;
      return NVML_SUCCESS;
    });
  });
}

nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link,
                                                 nvmlIntNvLinkDeviceType_t* type) {
  return with_gpu(device, type, [&](const Session&, unsigned gpu) { return find_far_end(gpu, link, type); });
}

nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link, nvmlPciInfo_t* pci) {
  return with_gpu(device, pci, [&](const Session&, unsigned gpu) {
    nvmlIntNvLinkDeviceType_t type{};
    if (const nvmlReturn_t code = find_far_end(gpu, link, &type); code != NVML_SUCCESS) return code;
    return type == NVML_NVLINK_DEVICE_TYPE_GPU ? give_pci(pci, partner_of(gpu)) : NVML_ERROR_NOT_SUPPORTED;
  });
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfo_v2_t* fabric) {
  return with_gpu(device, fabric, [&](const Session&, unsigned) {
    if (fabric->version != kFabricInfoVersion) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    const Wiring wiring = read_wiring();
    if (wiring.links != NvLinks::kSwitch) return NVML_ERROR_NOT_SUPPORTED;
    *fabric = {.version = kFabricInfoVersion, .cliqueId = wiring.clique, .state = kFabricCompleted};
    if (wiring.clique != 0) std::iota(std::begin(fabric->clusterUuid), std::end(fabric->clusterUuid), 0);
    return NVML_SUCCESS;
  });
}

}  // namespace gpurota::simgpu
