// What a process can ask about its GPUs.
#include <cstdio>

#include "simgpu/cuda/driver.h"

namespace gpurota::simgpu {
namespace {

CUresult give_text(char* output, int size, const std::string& text) {
  if (output == nullptr || size <= 0) return CUDA_ERROR_INVALID_VALUE;
  output[text.copy(output, size - 1)] = '\0';
  return CUDA_SUCCESS;
}

int attribute_of(CUdevice_attribute attribute, unsigned gpu) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
      return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z:
      return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
      return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
      return 65535;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
      return 48 << 10;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return 32;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return 108;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      return 2048;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
      return static_cast<int>(gpu) + 1;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return 8;
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
      return 1;
    default:
      return 0;
  }
}

}  // namespace

CUresult cuDeviceGetCount(int* count) {
  ENTER();
  return give(count, driver().devices.size());
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  ENTER();
  CU_TRY(driver().check(ordinal));
  return give(device, ordinal);
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  ENTER();
  CU_TRY(driver().check(device));
  return give_text(name, size, driver().host.model.get());
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  ENTER();
  CU_TRY(driver().check(device));
  return give(uuid, driver().host.gpus[driver().devices[device].gpu].uuid);
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) { return cuDeviceGetUuid_v2(uuid, device); }

CUresult cuDeviceTotalMem_v2(size_t* bytes, CUdevice device) {
  ENTER();
  CU_TRY(driver().check(device));
  return give(bytes, driver().host.gpu_bytes);
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  ENTER();
  CU_TRY(driver().check(device));
  if (attribute <= 0) return CUDA_ERROR_INVALID_VALUE;
  return give(value, attribute_of(attribute, driver().devices[device].gpu));
}

CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice device) {
  CU_TRY(cuDeviceGetAttribute(major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
  return cuDeviceGetAttribute(minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
}

CUresult cuDeviceGetPCIBusId(char* id, int size, CUdevice device) {
  int bus = 0;
  CU_TRY(cuDeviceGetAttribute(&bus, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, device));
  char text[32];
  std::snprintf(text, sizeof text, "0000:%02X:00.0", bus);
  return give_text(id, size, text);
}

}  // namespace gpurota::simgpu
