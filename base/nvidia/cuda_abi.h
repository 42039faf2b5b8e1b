// The part of the CUDA driver's ABI that the project calls or implements, under NVIDIA's own names.
// It needs only the C library. A test holds every declaration against NVIDIA's header.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/nvidia/cuda_functions.h"
#include "base/nvidia/cuda_values.h"

namespace gpurota::cuda {

#define GPUROTA_VALUE(name, value) name = (value),
#define GPUROTA_ENUM(type) enum type : int { GPUROTA_##type##_VALUES(GPUROTA_VALUE) };
GPUROTA_CUDA_ENUMS(GPUROTA_ENUM)
#undef GPUROTA_ENUM
#undef GPUROTA_VALUE

#define GPUROTA_FLAG(name, value) inline constexpr unsigned name = (value);
GPUROTA_CUDA_FLAGS(GPUROTA_FLAG)
#undef GPUROTA_FLAG

#define GPUROTA_HANDLE(type) \
  struct type##_opaque;      \
  using type = type##_opaque*;
GPUROTA_CUDA_HANDLES(GPUROTA_HANDLE)
#undef GPUROTA_HANDLE

// NVIDIA's header has these as macros, so they cannot keep their names.
inline constexpr uintptr_t kStreamLegacy = 1;
inline constexpr uintptr_t kStreamPerThread = 2;
inline constexpr uintptr_t kLaunchParamEnd = 0;
inline constexpr uintptr_t kLaunchParamBufferPointer = 1;
inline constexpr uintptr_t kLaunchParamBufferSize = 2;
inline constexpr int kDeviceCpu = -1;

using CUdevice = int;
using CUdeviceptr = unsigned long long;
using CUmemGenericAllocationHandle = unsigned long long;
using CUhostFn = void (*)(void*);
using CUstreamCallback = void (*)(CUstream, CUresult, void*);

struct CUctxCreateParams;
struct CUlaunchAttribute;

struct CUuuid {
  char bytes[16];
};

struct CUlaunchConfig {
  unsigned gridDimX, gridDimY, gridDimZ;
  unsigned blockDimX, blockDimY, blockDimZ;
  unsigned sharedMemBytes;
  CUstream hStream;
  CUlaunchAttribute* attrs;
  unsigned numAttrs;
};

struct CUDA_MEMCPY2D {
  size_t srcXInBytes, srcY;
  CUmemorytype srcMemoryType;
  const void* srcHost;
  CUdeviceptr srcDevice;
  CUarray srcArray;
  size_t srcPitch;
  size_t dstXInBytes, dstY;
  CUmemorytype dstMemoryType;
  void* dstHost;
  CUdeviceptr dstDevice;
  CUarray dstArray;
  size_t dstPitch;
  size_t WidthInBytes, Height;
};

struct CUmemLocation {
  CUmemLocationType type;
  int id;
};

struct CUmemAccessDesc {
  CUmemLocation location;
  CUmemAccess_flags flags;
};

struct CUmemAllocationProp {
  CUmemAllocationType type;
  CUmemAllocationHandleType requestedHandleTypes;
  CUmemLocation location;
  void* win32HandleMetaData;
  unsigned char allocFlags[8];
};

struct CUmemPoolProps {
  CUmemAllocationType allocType;
  CUmemAllocationHandleType handleTypes;
  CUmemLocation location;
  void* win32SecurityAttributes;
  size_t maxSize;
  unsigned short usage;
  unsigned char reserved[54];
};

// Every reserved field below must be zero.

struct CUcheckpointLockArgs {
  /// 0 waits for ever.
  unsigned timeoutMs;
  unsigned reserved0;
  uint64_t reserved1[7];
};

struct CUcheckpointCheckpointArgs {
  uint64_t reserved[8];
};

struct CUcheckpointGpuPair {
  CUuuid oldUuid;
  CUuuid newUuid;
};

struct CUcheckpointRestoreArgs {
  /// Reserved before driver 580.
  CUcheckpointGpuPair* gpuPairs;
  unsigned gpuPairsCount;
  char reserved[44];
  uint64_t reserved1;
};

struct CUcheckpointUnlockArgs {
  uint64_t reserved[8];
};

// The type of each function is its symbol followed by _fn, such as cuMemAlloc_v2_fn.
#define GPUROTA_PLAIN(name, suffix, version, parameters) using name##suffix##_fn = CUresult parameters;
#define GPUROTA_STREAM(name, suffix, version, per_thread, per_thread_version, parameters) \
  using name##suffix##_fn = CUresult parameters;                                          \
  using name##suffix##per_thread##_fn = CUresult parameters;
GPUROTA_CUDA_PLAIN_FUNCTIONS(GPUROTA_PLAIN)
GPUROTA_CUDA_CHECKPOINT_FUNCTIONS(GPUROTA_PLAIN)
GPUROTA_CUDA_STREAM_FUNCTIONS(GPUROTA_STREAM)
#undef GPUROTA_STREAM
#undef GPUROTA_PLAIN

}  // namespace gpurota::cuda
