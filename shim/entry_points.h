// The one table of driver functions that the shim stands in front of. Calls are forwarded without regard to
// their signatures, so a row needs only a name, what the function does, and the forms in which it is
// exported.
#pragma once

#include <cstdint>
#include <string_view>

namespace gpurota::shim {

/// What the shim does around a call. Where it reads an argument, that argument has the same place in every
/// version of the function.
enum class Kind : uint32_t {
  /// Not the shim's concern.
  kNone = 0,

  // These wait at a closed gate.
  kSubmit,
  /// Not in the table, but named like a function that submits work. Its calls are counted.
  kUnknown,
  /// Takes GPU memory or a context that needs no tracking.
  kAllocate,
  /// Takes managed memory, after which the driver cannot checkpoint the process.
  kAllocateManaged,
  kInit,
  kCreateContext,
  kBeginCapture,

  // These never wait: they end something.
  kEndCapture,
  kDestroyStream,
  kDestroyContext,
  kDetachContext,
  kReleasePrimaryContext,

  kGetProcAddress,
};

constexpr bool waits_at_gate(Kind kind) { return kind >= Kind::kSubmit && kind <= Kind::kBeginCapture; }

/// The kind of a symbol, or of a name that is given to cuGetProcAddress.
Kind kind_of(std::string_view name);

}  // namespace gpurota::shim

// clang-format off
// Each of these applies X to every symbol of one function. _ptsz and _ptds are the per-thread-stream forms.
#define GPUROTA_ONE(X, name) X(name)
#define GPUROTA_V2(X, name) X(name) X(name##_v2)
#define GPUROTA_V4(X, name) GPUROTA_V2(X, name) X(name##_v3) X(name##_v4)
#define GPUROTA_PTSZ(X, name) X(name) X(name##_ptsz)
#define GPUROTA_PTDS(X, name) X(name) X(name##_ptds)
#define GPUROTA_V2_PTSZ(X, name) X(name) GPUROTA_PTSZ(X, name##_v2)
#define GPUROTA_V2_PTDS(X, name) X(name) GPUROTA_PTDS(X, name##_v2)
#define GPUROTA_BOTH_PTSZ(X, name) GPUROTA_PTSZ(X, name) GPUROTA_PTSZ(X, name##_v2)

/// ROW(name, kind, forms), where GPUROTA_##forms is one of the macros above.
#define GPUROTA_ENTRY_POINTS(ROW) \
  ROW(cuLaunch,                           kSubmit, ONE) \
  ROW(cuLaunchGrid,                       kSubmit, ONE) \
  ROW(cuLaunchGridAsync,                  kSubmit, ONE) \
  ROW(cuLaunchKernel,                     kSubmit, PTSZ) \
  ROW(cuLaunchKernelEx,                   kSubmit, PTSZ) \
  ROW(cuLaunchCooperativeKernel,          kSubmit, PTSZ) \
  ROW(cuLaunchCooperativeKernelMultiDevice, kSubmit, ONE) \
  ROW(cuLaunchHostFunc,                   kSubmit, BOTH_PTSZ) \
  ROW(cuStreamAddCallback,                kSubmit, PTSZ) \
  ROW(cuGraphLaunch,                      kSubmit, PTSZ) \
  ROW(cuGraphUpload,                      kSubmit, PTSZ) \
  \
  ROW(cuMemcpy,                           kSubmit, PTDS) \
  ROW(cuMemcpyPeer,                       kSubmit, PTDS) \
  ROW(cuMemcpyHtoD,                       kSubmit, V2_PTDS) \
  ROW(cuMemcpyDtoH,                       kSubmit, V2_PTDS) \
  ROW(cuMemcpyDtoD,                       kSubmit, V2_PTDS) \
  ROW(cuMemcpyDtoA,                       kSubmit, V2_PTDS) \
  ROW(cuMemcpyAtoD,                       kSubmit, V2_PTDS) \
  ROW(cuMemcpyHtoA,                       kSubmit, V2_PTDS) \
  ROW(cuMemcpyAtoH,                       kSubmit, V2_PTDS) \
  ROW(cuMemcpyAtoA,                       kSubmit, V2_PTDS) \
  ROW(cuMemcpy2D,                         kSubmit, V2_PTDS) \
  ROW(cuMemcpy2DUnaligned,                kSubmit, V2_PTDS) \
  ROW(cuMemcpy3D,                         kSubmit, V2_PTDS) \
  ROW(cuMemcpy3DPeer,                     kSubmit, PTDS) \
  ROW(cuMemcpyAsync,                      kSubmit, PTSZ) \
  ROW(cuMemcpyPeerAsync,                  kSubmit, PTSZ) \
  ROW(cuMemcpyHtoDAsync,                  kSubmit, V2_PTSZ) \
  ROW(cuMemcpyDtoHAsync,                  kSubmit, V2_PTSZ) \
  ROW(cuMemcpyDtoDAsync,                  kSubmit, V2_PTSZ) \
  ROW(cuMemcpyHtoAAsync,                  kSubmit, V2_PTSZ) \
  ROW(cuMemcpyAtoHAsync,                  kSubmit, V2_PTSZ) \
  ROW(cuMemcpy2DAsync,                    kSubmit, V2_PTSZ) \
  ROW(cuMemcpy3DAsync,                    kSubmit, V2_PTSZ) \
  ROW(cuMemcpy3DPeerAsync,                kSubmit, PTSZ) \
  ROW(cuMemcpyBatchAsync,                 kSubmit, BOTH_PTSZ) \
  ROW(cuMemcpy3DBatchAsync,               kSubmit, BOTH_PTSZ) \
  ROW(cuMemcpyWithAttributesAsync,        kSubmit, PTSZ) \
  ROW(cuMemcpy3DWithAttributesAsync,      kSubmit, PTSZ) \
  ROW(cuMemBatchDecompressAsync,          kSubmit, PTSZ) \
  \
  ROW(cuMemsetD8,                         kSubmit, V2_PTDS) \
  ROW(cuMemsetD16,                        kSubmit, V2_PTDS) \
  ROW(cuMemsetD32,                        kSubmit, V2_PTDS) \
  ROW(cuMemsetD2D8,                       kSubmit, V2_PTDS) \
  ROW(cuMemsetD2D16,                      kSubmit, V2_PTDS) \
  ROW(cuMemsetD2D32,                      kSubmit, V2_PTDS) \
  ROW(cuMemsetD8Async,                    kSubmit, PTSZ) \
  ROW(cuMemsetD16Async,                   kSubmit, PTSZ) \
  ROW(cuMemsetD32Async,                   kSubmit, PTSZ) \
  ROW(cuMemsetD2D8Async,                  kSubmit, PTSZ) \
  ROW(cuMemsetD2D16Async,                 kSubmit, PTSZ) \
  ROW(cuMemsetD2D32Async,                 kSubmit, PTSZ) \
  \
  ROW(cuMemPrefetchAsync,                 kSubmit, BOTH_PTSZ) \
  ROW(cuMemPrefetchBatchAsync,            kSubmit, PTSZ) \
  ROW(cuMemDiscardBatchAsync,             kSubmit, PTSZ) \
  ROW(cuMemDiscardAndPrefetchBatchAsync,  kSubmit, PTSZ) \
  ROW(cuMemMapArrayAsync,                 kSubmit, PTSZ) \
  ROW(cuMemFreeAsync,                     kSubmit, PTSZ) \
  ROW(cuStreamAttachMemAsync,             kSubmit, PTSZ) \
  ROW(cuStreamWaitValue32,                kSubmit, BOTH_PTSZ) \
  ROW(cuStreamWaitValue64,                kSubmit, BOTH_PTSZ) \
  ROW(cuStreamWriteValue32,               kSubmit, BOTH_PTSZ) \
  ROW(cuStreamWriteValue64,               kSubmit, BOTH_PTSZ) \
  ROW(cuStreamBatchMemOp,                 kSubmit, BOTH_PTSZ) \
  ROW(cuSignalExternalSemaphoresAsync,    kSubmit, PTSZ) \
  ROW(cuWaitExternalSemaphoresAsync,      kSubmit, PTSZ) \
  ROW(cuGraphicsMapResources,             kSubmit, PTSZ) \
  ROW(cuGraphicsUnmapResources,           kSubmit, PTSZ) \
  ROW(cuGLMapBufferObject,                kSubmit, V2_PTDS) \
  ROW(cuGLMapBufferObjectAsync,           kSubmit, V2_PTSZ) \
  ROW(cuGLUnmapBufferObject,              kSubmit, ONE) \
  ROW(cuGLUnmapBufferObjectAsync,         kSubmit, ONE) \
  \
  ROW(cuMemAlloc,                         kAllocate, V2) \
  ROW(cuMemAllocPitch,                    kAllocate, V2) \
  ROW(cuMemAllocManaged,                  kAllocateManaged, ONE) \
  ROW(cuMemAllocAsync,                    kAllocate, PTSZ) \
  ROW(cuMemAllocFromPoolAsync,            kAllocate, PTSZ) \
  ROW(cuMemCreate,                        kAllocate, ONE) \
  ROW(cuArrayCreate,                      kAllocate, V2) \
  ROW(cuArray3DCreate,                    kAllocate, V2) \
  ROW(cuMipmappedArrayCreate,             kAllocate, ONE) \
  ROW(cuModuleLoad,                       kAllocate, ONE) \
  ROW(cuModuleLoadData,                   kAllocate, ONE) \
  ROW(cuModuleLoadDataEx,                 kAllocate, ONE) \
  ROW(cuModuleLoadFatBinary,              kAllocate, ONE) \
  ROW(cuLibraryLoadData,                  kAllocate, ONE) \
  ROW(cuLibraryLoadFromFile,              kAllocate, ONE) \
  ROW(cuDevicePrimaryCtxRetain,           kAllocate, ONE) \
  ROW(cuGreenCtxCreate,                   kAllocate, ONE) \
  \
  ROW(cuInit,                             kInit, ONE) \
  ROW(cuCtxCreate,                        kCreateContext, V4) \
  ROW(cuCtxAttach,                        kCreateContext, ONE) \
  ROW(cuGLCtxCreate,                      kCreateContext, V2) \
  ROW(cuVDPAUCtxCreate,                   kCreateContext, V2) \
  ROW(cuCtxDestroy,                       kDestroyContext, V2) \
  ROW(cuCtxDetach,                        kDetachContext, ONE) \
  ROW(cuDevicePrimaryCtxRelease,          kReleasePrimaryContext, V2) \
  ROW(cuDevicePrimaryCtxReset,            kReleasePrimaryContext, V2) \
  ROW(cuStreamBeginCapture,               kBeginCapture, BOTH_PTSZ) \
  ROW(cuStreamBeginCaptureToGraph,        kBeginCapture, PTSZ) \
  ROW(cuStreamBeginCaptureToCig,          kBeginCapture, PTSZ) \
  ROW(cuStreamEndCapture,                 kEndCapture, PTSZ) \
  ROW(cuStreamEndCaptureToCig,            kEndCapture, PTSZ) \
  ROW(cuStreamDestroy,                    kDestroyStream, V2) \
  ROW(cuGetProcAddress,                   kGetProcAddress, V2)
// clang-format on
