// Virtual memory management: addresses and memory are taken apart, and mapped onto each other.
#include <algorithm>
#include <bit>

#include "simgpu/cuda/memory.h"

namespace gpurota::simgpu {
namespace {

struct VirtualMemory {
  /// Sizes, by address.
  std::map<CUdeviceptr, size_t> reservations;
  std::map<CUmemGenericAllocationHandle, std::shared_ptr<Block>> allocations;
};

VirtualMemory& state() { return the<VirtualMemory>(); }

bool granular(size_t size) { return size != 0 && size % kGranularity == 0; }

bool reserved(CUdeviceptr address, size_t size) {
  auto reservation = state().reservations.upper_bound(address);
  if (reservation == state().reservations.begin()) return false;
  --reservation;
  return size <= reservation->second && address - reservation->first <= reservation->second - size;
}

/// The mappings that make up exactly that range, or none.
std::vector<Memory::Mappings::iterator> whole_mappings(CUdeviceptr address, size_t size) {
  std::vector<Memory::Mappings::iterator> found;
  while (size > 0) {
    const auto mapping = memory().mappings.find(address);
    if (mapping == memory().mappings.end()) return {};
    if (mapping->second.kind != Mapping::Kind::kVirtual || mapping->second.size > size) return {};
    found.push_back(mapping);
    address += mapping->second.size;
    size -= mapping->second.size;
  }
  return found;
}

}  // namespace

CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags /*option*/) {
  ENTER();
  return properties != nullptr ? give(granularity, kGranularity) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t size, size_t alignment, CUdeviceptr /*hint*/,
                             unsigned long long flags) {
  ENTER();
  if (address == nullptr || !granular(size) || flags != 0 || std::popcount(alignment) > 1)
    return CUDA_ERROR_INVALID_VALUE;
  if (size >= Memory::kFirstAddress || alignment >= Memory::kFirstAddress) return CUDA_ERROR_OUT_OF_MEMORY;
  *address = memory().take_addresses(size, std::max(alignment, kGranularity));
  state().reservations[*address] = size;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
  ENTER();
  const auto reservation = state().reservations.find(address);
  if (reservation == state().reservations.end() || reservation->second != size ||
      memory().overlaps(address, size)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  state().reservations.erase(reservation);
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size, const CUmemAllocationProp* properties,
                     unsigned long long flags) {
  ENTER();
  if (handle == nullptr || properties == nullptr || !granular(size) || flags != 0 ||
      properties->type != CU_MEM_ALLOCATION_TYPE_PINNED) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE) return CUDA_ERROR_NOT_SUPPORTED;
  CU_TRY(driver().check(properties->location.id));
  std::shared_ptr<Block> block;
  CU_TRY(Block::create(properties->location.id, size, Block::Content::kBytes, block));
  *handle = new_handle();
  state().allocations[*handle] = block;
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  ENTER();
  return state().allocations.erase(handle) != 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
  ENTER();
  const auto allocation = state().allocations.find(handle);
  if (allocation == state().allocations.end() || offset != 0 || flags != 0) return CUDA_ERROR_INVALID_VALUE;
  const std::shared_ptr<Block>& block = allocation->second;
  if (!granular(address) || !granular(size) || size > block->size || !reserved(address, size) ||
      memory().overlaps(address, size)) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  memory().mappings[address] = {.kind = Mapping::Kind::kVirtual,
                                .size = size,
                                .device = block->device,
                                .block = block,
                                .accessible = false};
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
  ENTER();
  const auto mappings = whole_mappings(address, size);
  for (const auto& mapping : mappings) memory().unmap(mapping);
  return mappings.empty() ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc* access, size_t count) {
  ENTER();
  const auto mappings = whole_mappings(address, size);
  if (mappings.empty() || access == nullptr || count == 0) return CUDA_ERROR_INVALID_VALUE;
  for (size_t index = 0; index < count; ++index) {
    CU_TRY(driver().check(access[index].location.id));
    for (const auto& mapping : mappings)
      mapping->second.accessible = access[index].flags != CU_MEM_ACCESS_FLAGS_PROT_NONE;
  }
  return CUDA_SUCCESS;
}

}  // namespace gpurota::simgpu
