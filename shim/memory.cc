#include "shim/memory.h"

#include <algorithm>
#include <utility>

#include "shim/blocks.h"
#include "shim/contexts.h"
#include "shim/page.h"
#include "shim/settings.h"
#include "shim/support.h"
#include "shim/tally.h"

namespace gpurota::shim {
namespace {

using namespace cuda;
using namespace driver;

/// The driver takes memory in pages of this size, and packs allocations of up to half of one together.
constexpr uint64_t kPage = 2 << 20;
constexpr uint64_t kSmallUnit = 4096;
constexpr uint64_t kPitchUnit = 512;
constexpr uint64_t kTooMuch = uint64_t{1} << 60;

struct State {
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  CUcontext primaries[control::kMostGpus]{};
};

constinit State state;

uint64_t round_up(uint64_t size, uint64_t unit) {
  return (std::min(size, kTooMuch) + unit - 1) / unit * unit;
}
uint64_t footprint(uint64_t size) { return round_up(size, size > kPage / 2 ? kPage : kSmallUnit); }

int refuse() {
  static std::atomic<bool> said{false};
  if (!said.exchange(true)) warn("GPU memory was refused", "the job would be over its --gpu-memory");
  return CUDA_ERROR_OUT_OF_MEMORY;
}

class MemoryCall {
 public:
  MemoryCall(void* function, const Arguments& arguments) : function_(function), arguments_(arguments) {}

  [[nodiscard]] int make() const { return invoke(function_, arguments_); }

  /// For a call that leaves an address or a handle where its first argument points.
  int allocate(Key key, const Block& block) const {
    if (!is_counted(block.device)) return make();
    // A small allocation may begin a new page.
    if (!reserve(block.device, block.bytes, block.bytes < kPage ? kPage - block.bytes : 0)) return refuse();
    const int result = make();
    if (result == CUDA_SUCCESS) keep_block(key, *get<uint64_t*>(0), block);
    end_change(block.device, result == CUDA_SUCCESS ? 0 : block.bytes);
    return result;
  }

  [[nodiscard]] int allocate_plain(uint64_t size) const {
    CUcontext context = current_context();
    return allocate(Key::kAddress, {device_of(context), footprint(size), context});
  }

  [[nodiscard]] int allocate_pitched() const {
    uint64_t size = 0;
    const bool overflows =
        __builtin_mul_overflow(round_up(get<size_t>(2), kPitchUnit), get<size_t>(3), &size);
    const int result = allocate_plain(overflows ? kTooMuch : size);
    if (result == CUDA_SUCCESS && *get<size_t*>(1) > round_up(get<size_t>(2), kPitchUnit)) doubt_counts();
    return result;
  }

  [[nodiscard]] int create_physical() const {
    const auto* properties = get<const CUmemAllocationProp*>(2);
    if (properties == nullptr || properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE) return make();
    return allocate(Key::kHandle, {properties->location.id, get<size_t>(1)});
  }

  /// Whether a pool has to grow is the driver's choice, so that is checked afterwards and undone if need be.
  int allocate_from(CUmemoryPool pool, CUdevice device, CUstream stream) const {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    if (capture_is_open()) succeeds(cuStreamIsCapturing, stream, &capture);
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE) doubt_counts();
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE || pool == nullptr || !is_counted(device)) return make();
    add_pool(pool, device);
    const uint64_t size = footprint(get<size_t>(1));
    for (const bool may_reuse : {true, false}) {
      const uint64_t reserved = pool_attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
      const bool has_spare = reserved >= pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT) + size;
      const uint64_t expected = may_reuse && has_spare ? 0 : size;
      if (!reserve(device, expected)) break;
      const int result = make();
      end_change(device, expected);
      const bool grew = pool_attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) > reserved;
      if (result != CUDA_SUCCESS || !grew || !is_over_limit(device)) return result;
      succeeds(cuMemFreeAsync, *get<CUdeviceptr*>(0), stream);
      if (!capture_is_open()) succeeds(cuStreamSynchronize, stream);
      trim_pools(device);
    }
    return refuse();
  }

  int allocate_async(CUstream stream) const {
    CUcontext context = nullptr;
    CUmemoryPool pool = nullptr;
    const CUdevice device = succeeds(cuStreamGetCtx, stream, &context) ? device_of(context) : -1;
    if (device >= 0) succeeds(cuDeviceGetMemPool, &pool, device);
    return allocate_from(pool, device, stream);
  }

  int allocate_from_pool(CUstream stream) const {
    auto* const pool = get<CUmemoryPool>(2);
    CUdevice device = device_of_pool(pool);
    int devices = 0;
    if (device < 0) succeeds(cuDeviceGetCount, &devices);
    for (CUdevice other = 0; other < devices && device < 0; ++other) {
      CUmemoryPool standard = nullptr;
      if (succeeds(cuDeviceGetDefaultMemPool, &standard, other) && standard == pool) device = other;
    }
    return allocate_from(pool, device, stream);
  }

  [[nodiscard]] int create_pool() const {
    const int result = make();
    if (result != CUDA_SUCCESS) return result;
    const CUmemLocation& place = get<const CUmemPoolProps*>(1)->location;
    if (place.type == CU_MEM_LOCATION_TYPE_DEVICE && is_counted(place.id))
      add_pool(*get<CUmemoryPool*>(0), place.id);
    return result;
  }

  /// For a call that ends at most `most` keys, within `span` of its first argument.
  [[nodiscard]] int release(Key key, uint64_t span, size_t most) const {
    Release pending(key, get<uint64_t>(0), span, most);
    const int result = make();
    pending.settle(result == CUDA_SUCCESS);
    return result;
  }

  [[nodiscard]] int map() const {
    const int result = make();
    if (result == CUDA_SUCCESS) handle_mapped(get<uint64_t>(3), get<uint64_t>(0));
    return result;
  }

  [[nodiscard]] int retain_physical() const {
    const int result = make();
    if (result == CUDA_SUCCESS) handle_retained(*get<uint64_t*>(0), get<uint64_t>(1));
    return result;
  }

  /// A context's size is known only once it exists.
  [[nodiscard]] int create_context() const {
    CUcontext before = current_context();
    const int result = make();
    CUcontext context = result == CUDA_SUCCESS ? *get<CUcontext*>(0) : before;
    const CUdevice device = context != before ? device_of(context) : -1;
    if (!is_counted(device)) return result;
    count_new_context(device);
    if (!is_over_limit(device)) return result;
    succeeds(cuCtxDestroy_v2, context);
    count_ended_context(device);
    return refuse();
  }

  [[nodiscard]] int retain_primary() const {
    const int result = make();
    const auto device = get<CUdevice>(1);
    if (result != CUDA_SUCCESS || !is_counted(device)) return result;
    if (exchange_primary(device, *get<CUcontext*>(0)) != nullptr) return result;
    count_new_context(device);
    if (!is_over_limit(device)) return result;
    succeeds(cuDevicePrimaryCtxRelease_v2, device);
    exchange_primary(device, nullptr);
    count_ended_context(device);
    return refuse();
  }

  /// `ended` tells, after the call, whether the context is gone.
  template <class Ended>
  int end_context(CUcontext context, CUdevice device, Ended ended) const {
    if (context == nullptr || !is_counted(device)) return make();
    Release pending(context);
    const int result = make();
    const bool gone = result == CUDA_SUCCESS && ended();
    pending.settle(gone);
    if (gone) count_ended_context(device);
    return result;
  }

  [[nodiscard]] int release_primary() const {
    const auto device = get<CUdevice>(0);
    if (!is_counted(device)) return make();
    CUcontext context = nullptr;
    {
      const Locked locked(state.mutex);
      context = state.primaries[device];
    }
    return end_context(context, device, [&] {
      return !primary_is_active(device) && exchange_primary(device, nullptr) != nullptr;
    });
  }

  [[nodiscard]] int describe_memory() const {
    const int result = make();
    const CUdevice device = device_of(current_context());
    if (result != CUDA_SUCCESS || !is_counted(device)) return result;
    // In whole pages, so that all of it can be had in one allocation.
    lower(0, room_on(device) / kPage * kPage);
    lower(1, memory_limit());
    return result;
  }

  [[nodiscard]] int describe_total() const {
    const int result = make();
    if (result == CUDA_SUCCESS) lower(0, memory_limit());
    return result;
  }

 private:
  template <class T>
  [[nodiscard]] T get(size_t position) const {
    return arguments_.get<T>(position);
  }

  void lower(size_t position, size_t most) const {
    if (auto* size = get<size_t*>(position)) *size = std::min(*size, most);
  }

  static CUcontext exchange_primary(CUdevice device, CUcontext context) {
    const Locked locked(state.mutex);
    return std::exchange(state.primaries[device], context);
  }

  void* function_;
  const Arguments& arguments_;
};

}  // namespace

int call_within_limit(Kind kind, void* function, const Arguments& arguments, CUstream stream) {
  const MemoryCall call(function, arguments);
  switch (kind) {
    case Kind::kAllocatePlain:
      return call.allocate_plain(arguments.get<size_t>(1));
    case Kind::kAllocatePitched:
      return call.allocate_pitched();
    case Kind::kAllocateAsync:
      return call.allocate_async(stream);
    case Kind::kAllocateFromPool:
      return call.allocate_from_pool(stream);
    case Kind::kCreatePhysical:
      return call.create_physical();
    case Kind::kFree:
    case Kind::kFreeAsync:
      return call.release(Key::kAddress, 1, 1);
    case Kind::kReleasePhysical:
      return call.release(Key::kHandle, 1, 1);
    case Kind::kUnmap:
      return call.release(Key::kMapping, arguments.get<size_t>(1), SIZE_MAX);
    case Kind::kMap:
      return call.map();
    case Kind::kRetainPhysical:
      return call.retain_physical();
    case Kind::kCreatePool:
      return call.create_pool();
    case Kind::kDestroyPool:
      remove_pool(arguments.get<CUmemoryPool>(0));
      return call.make();
    case Kind::kCreateContext:
      return call.create_context();
    case Kind::kRetainPrimaryContext:
      return call.retain_primary();
    case Kind::kDestroyContext:
    case Kind::kDetachContext:
      return call.end_context(arguments.get<CUcontext>(0), device_of(arguments.get<CUcontext>(0)),
                              [] { return true; });
    case Kind::kReleasePrimaryContext:
      return call.release_primary();
    case Kind::kMemoryInfo:
      return call.describe_memory();
    case Kind::kTotalMemory:
      return call.describe_total();
    default: {
      const int result = call.make();
      if (kind == Kind::kAllocate) doubt_counts();
      return result;
    }
  }
}

void forget_memory_after_fork() { state = State{}; }

}  // namespace gpurota::shim
