// Plain, pitched, managed, pinned and stream-ordered allocation.
#include <algorithm>

#include "base/ranges.h"
#include "simgpu/cuda/memory.h"
#include "simgpu/cuda/streams.h"

namespace gpurota::simgpu {
namespace {

using Kind = Mapping::Kind;

/// What an allocation takes of the GPU. A size too large for any GPU stays too large.
size_t footprint(size_t size) {
  return size > SIZE_MAX / 2 ? size : round_up(size, size > kGranularity / 2 ? kGranularity : 4096);
}

CUresult map_block(CUdeviceptr* address, Mapping mapping) {
  *address = memory().take_addresses(mapping.size);
  memory().mappings[*address] = std::move(mapping);
  return CUDA_SUCCESS;
}

CUresult allocate_on_host(Kind kind, size_t size, void** pointer) {
  ENTER_CONTEXT();
  if (pointer == nullptr || size == 0) return CUDA_ERROR_INVALID_VALUE;
  CU_TRY(refuse_if_unsafe());
  *pointer = map_host_pages(size);
  if (*pointer == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  memory().mappings[address_of(*pointer)] = {
      .kind = kind, .size = size, .device = context->device, .owner = context.get()};
  return CUDA_SUCCESS;
}

bool begins(CUdeviceptr address, std::initializer_list<Kind> kinds) {
  const auto mapping = memory().mappings.find(address);
  return mapping != memory().mappings.end() && contains(kinds, mapping->second.kind);
}

/// Frees what begins at `address`, once the work that might use it has ended.
CUresult free_now(CUdeviceptr address, std::initializer_list<Kind> kinds, CUresult if_unknown) {
  ENTER_CONTEXT();
  if (address == 0) return CUDA_SUCCESS;
  CU_TRY(refuse_if_unsafe());
  wait_for(call, last_tasks(*context));
  if (!begins(address, kinds)) return if_unknown;
  memory().unmap(memory().find(address));
  memory().trim_pools();
  return CUDA_SUCCESS;
}

CUmemoryPool default_pool(CUdevice device) {
  for (const auto& [handle, pool] : memory().pools.objects) {
    if (pool->is_default && pool->device == device) return handle;
  }
  return memory().pools.add(std::make_shared<Pool>(Pool{.device = device, .is_default = true}));
}

CUresult take_from(Pool& pool, size_t size, std::shared_ptr<Block>& block) {
  const auto spare =
      std::find_if(pool.spare.begin(), pool.spare.end(), [&](const auto& one) { return one->size == size; });
  if (spare != pool.spare.end()) {
    block = *spare;
    pool.spare.erase(spare);
  } else if (Block::create(pool.device, size, Block::Content::kBytes, block) != CUDA_SUCCESS) {
    pool.trim(0);
    CU_TRY(Block::create(pool.device, size, Block::Content::kBytes, block));
  }
  pool.used += size;
  return CUDA_SUCCESS;
}

CUresult allocate_async(const Call& call, CUdeviceptr* address, size_t size, std::optional<CUmemoryPool> from,
                        CUstream handle) {
  std::shared_ptr<Stream> stream;
  CU_TRY(find_stream(call, handle, stream));
  CU_TRY(refuse_if_capturing(*stream));
  CU_TRY(give(address, 0));
  if (size == 0) return CUDA_SUCCESS;
  Mapping mapping{.kind = Kind::kPooled, .size = size};
  CU_TRY(memory().pools.find(from ? *from : default_pool(stream->context->device), mapping.pool));
  CU_TRY(take_from(*mapping.pool, footprint(size), mapping.block));
  mapping.device = mapping.pool->device;
  return map_block(address, std::move(mapping));
}

CUresult free_async(Call& call, CUdeviceptr address, CUstream handle) {
  std::shared_ptr<Stream> stream;
  CU_TRY(find_stream(call, handle, stream));
  CU_TRY(refuse_if_capturing(*stream));
  if (address == 0) return CUDA_SUCCESS;
  if (!begins(address, {Kind::kPooled, Kind::kPlain})) return CUDA_ERROR_INVALID_VALUE;
  const auto unmap = [address] {
    if (!memory().mappings.contains(address)) return CUDA_ERROR_ILLEGAL_ADDRESS;
    memory().unmap(memory().find(address));
    return CUDA_SUCCESS;
  };
  return submit(call, stream, {.action = unmap});
}

}  // namespace

CUresult cuMemGetInfo_v2(size_t* free, size_t* total) {
  ENTER_CONTEXT();
  const auto reply =
      ask_daemon(driver().directory, {.verb = Verb::kUsage, .gpu = driver().devices[context->device].gpu});
  if (!reply) return CUDA_ERROR_DEVICE_UNAVAILABLE;
  give(free, driver().host.gpu_bytes - reply->bytes);
  give(total, driver().host.gpu_bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr* address, size_t size) {
  ENTER_CONTEXT();
  if (address == nullptr || size == 0) return CUDA_ERROR_INVALID_VALUE;
  CU_TRY(refuse_if_unsafe());
  Mapping mapping{.size = size, .device = context->device, .owner = context.get()};
  CU_TRY(Block::create(context->device, footprint(size), Block::Content::kBytes, mapping.block));
  return map_block(address, std::move(mapping));
}

CUresult cuMemAllocPitch_v2(CUdeviceptr* address, size_t* pitch, size_t width, size_t height,
                            unsigned element) {
  if (element != 4 && element != 8 && element != 16) return CUDA_ERROR_INVALID_VALUE;
  CU_TRY(give(pitch, round_up(width, 512)));
  size_t size = 0;
  if (__builtin_mul_overflow(*pitch, height, &size)) return CUDA_ERROR_OUT_OF_MEMORY;
  return cuMemAlloc_v2(address, size);
}

CUresult cuMemAllocManaged(CUdeviceptr* address, size_t size, unsigned flags) {
  if (address == nullptr || (flags != CU_MEM_ATTACH_GLOBAL && flags != CU_MEM_ATTACH_HOST))
    return CUDA_ERROR_INVALID_VALUE;
  void* pointer = nullptr;
  CU_TRY(allocate_on_host(Kind::kManaged, size, &pointer));
  return give(address, address_of(pointer));
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  return free_now(address, {Kind::kPlain, Kind::kPooled, Kind::kManaged}, CUDA_ERROR_INVALID_VALUE);
}

CUresult cuMemAllocHost_v2(void** pointer, size_t size) {
  return allocate_on_host(Kind::kPinned, size, pointer);
}
CUresult cuMemHostAlloc(void** pointer, size_t size, unsigned /*flags*/) {
  return cuMemAllocHost_v2(pointer, size);
}
CUresult cuMemFreeHost(void* pointer) {
  return free_now(address_of(pointer), {Kind::kPinned}, CUDA_ERROR_INVALID_VALUE);
}

CUresult cuMemHostRegister_v2(void* pointer, size_t size, unsigned /*flags*/) {
  ENTER_CONTEXT();
  const CUdeviceptr address = address_of(pointer);
  if (address == 0 || address >= Memory::kFirstAddress || size == 0) return CUDA_ERROR_INVALID_VALUE;
  if (memory().overlaps(address, size)) return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  memory().mappings[address] = {
      .kind = Kind::kRegistered, .size = size, .device = context->device, .owner = context.get()};
  return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void* pointer) {
  return free_now(address_of(pointer), {Kind::kRegistered}, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr* address, void* pointer, unsigned flags) {
  ENTER_CONTEXT();
  const auto mapping = memory().find(address_of(pointer));
  if (flags != 0 || mapping == memory().mappings.end() || mapping->second.block)
    return CUDA_ERROR_INVALID_VALUE;
  return give(address, address_of(pointer));
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  ENTER_CONTEXT();
  const auto mapping = memory().find(address);
  if (mapping == memory().mappings.end()) return CUDA_ERROR_NOT_FOUND;
  give(base, mapping->first);
  give(size, mapping->second.size);
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  ENTER();
  const auto found = memory().find(address);
  if (found == memory().mappings.end()) return CUDA_ERROR_INVALID_VALUE;
  const Mapping& mapping = found->second;
  const bool managed = mapping.kind == Kind::kManaged;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return give(static_cast<CUcontext*>(value), mapping.owner != nullptr ? mapping.owner->handle : nullptr);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return give(static_cast<unsigned*>(value),
                  mapping.block || managed ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return give(static_cast<CUdeviceptr*>(value), address);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return mapping.block ? CUDA_ERROR_INVALID_VALUE : give(static_cast<CUdeviceptr*>(value), address);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return give(static_cast<unsigned*>(value), managed);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return give(static_cast<int*>(value), mapping.device);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return give(static_cast<CUdeviceptr*>(value), found->first);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return give(static_cast<size_t*>(value), mapping.size);
  }
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice device) {
  ENTER();
  CU_TRY(driver().check(device));
  return give(pool, default_pool(device));
}

CUresult cuDeviceGetMemPool(CUmemoryPool* pool, CUdevice device) {
  return cuDeviceGetDefaultMemPool(pool, device);
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  ENTER();
  if (pool == nullptr || properties == nullptr || properties->allocType != CU_MEM_ALLOCATION_TYPE_PINNED)
    return CUDA_ERROR_INVALID_VALUE;
  if (properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE) return CUDA_ERROR_NOT_SUPPORTED;
  CU_TRY(driver().check(properties->location.id));
  return give(pool, memory().pools.add(std::make_shared<Pool>(Pool{.device = properties->location.id})));
}

CUresult cuMemPoolDestroy(CUmemoryPool handle) {
  ENTER();
  std::shared_ptr<Pool> pool;
  CU_TRY(memory().pools.find(handle, pool));
  return pool->is_default ? CUDA_ERROR_INVALID_VALUE : memory().pools.remove(handle);
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t keep) {
  ENTER();
  std::shared_ptr<Pool> pool;
  CU_TRY(memory().pools.find(handle, pool));
  pool->trim(keep);
  return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  ENTER();
  std::shared_ptr<Pool> pool;
  CU_TRY(memory().pools.find(handle, pool));
  if (value == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (attribute != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) return CUDA_ERROR_NOT_SUPPORTED;
  return give(&pool->release_threshold, *static_cast<uint64_t*>(value));
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  ENTER();
  std::shared_ptr<Pool> pool;
  CU_TRY(memory().pools.find(handle, pool));
  switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
      return give(static_cast<uint64_t*>(value), pool->release_threshold);
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
      return give(static_cast<uint64_t*>(value), pool->reserved());
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
      return give(static_cast<uint64_t*>(value), pool->used);
  }
  return CUDA_ERROR_NOT_SUPPORTED;
}

// clang-format off
STREAM_ENTRY(cuMemAllocAsync, _ptsz, (CUdeviceptr* address, size_t size, CUstream stream),
             allocate_async(call, address, size, std::nullopt, stream))
STREAM_ENTRY(cuMemAllocFromPoolAsync, _ptsz,
             (CUdeviceptr* address, size_t size, CUmemoryPool pool, CUstream stream),
             allocate_async(call, address, size, pool, stream))
STREAM_ENTRY(cuMemFreeAsync, _ptsz, (CUdeviceptr address, CUstream stream), free_async(call, address, stream))
// clang-format on

}  // namespace gpurota::simgpu
