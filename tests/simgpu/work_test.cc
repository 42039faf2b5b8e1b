// Memory, streams, capture, and what the record says of work.
#include <sys/resource.h>

#include <csignal>
#include <thread>

#include "tests/simgpu/host.h"

namespace gpurota::test {
namespace {

constexpr size_t kRoom = kGpuBytes - kContextBytes;

TEST(Memory, HoldsRealBytesWithinItsBounds) {
  const Host host;
  with_context([] {
    const CUdeviceptr first = allocate(8, '.');
    const CUdeviceptr second = allocate(8, '-');
    EXPECT_OK(cu().cuMemcpyHtoD_v2(first + 1, "abc", 3));
    EXPECT_OK(cu().cuMemsetD16_v2(first + 4, 0x7878, 1));
    EXPECT_OK(cu().cuMemcpy(second + 1, first, 7));
    EXPECT_EQ(read_gpu(second, 8), "-.abcxx.");
    EXPECT_EQ(cu().cuMemcpyHtoD_v2(first + 6, "abc", 3), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(cu().cuMemsetD32_v2(first + 2, 0, 1), CUDA_ERROR_INVALID_VALUE);
    EXPECT_OK(cu().cuMemFree_v2(first));
    EXPECT_EQ(cu().cuMemFree_v2(first), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(cu().cuMemsetD8_v2(first, 0, 1), CUDA_ERROR_INVALID_VALUE);
  });
}

TEST(Memory, CannotBeReadByTheCpu) {
  const Host host;
  Program program([](Program&) {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    open_context();
    EXPECT_EQ(*reinterpret_cast<volatile char*>(allocate(8, 1)), 1);
  });
  EXPECT_EQ(program.wait(), 128 + SIGSEGV);
}

TEST(Memory, CopiesPitchedRows) {
  const Host host;
  with_context([] {
    CUDA_MEMCPY2D plan{.srcMemoryType = CU_MEMORYTYPE_HOST,
                       .srcHost = "abcd",
                       .srcPitch = 2,
                       .dstXInBytes = 1,
                       .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                       .WidthInBytes = 2,
                       .Height = 2};
    EXPECT_OK(cu().cuMemAllocPitch_v2(&plan.dstDevice, &plan.dstPitch, 100, 2, 4));
    EXPECT_EQ(plan.dstPitch, 512);
    EXPECT_OK(cu().cuMemsetD2D8_v2(plan.dstDevice, plan.dstPitch, '.', 4, 2));
    EXPECT_OK(cu().cuMemcpy2D_v2(&plan));
    EXPECT_EQ(read_gpu(plan.dstDevice, 4) + read_gpu(plan.dstDevice + 512, 4), ".ab..cd.");
    plan.dstY = 1;
    EXPECT_EQ(cu().cuMemcpy2D_v2(&plan), CUDA_ERROR_INVALID_VALUE);
  });
}

TEST(Memory, StaysInAPoolUpToItsThreshold) {
  const Host host;
  with_context([] {
    CUmemoryPool pool = nullptr;
    CUdeviceptr address = 0;
    EXPECT_OK(cu().cuDeviceGetDefaultMemPool(&pool, 0));
    EXPECT_EQ(cu().cuMemAllocAsync(&address, kGpuBytes, nullptr), CUDA_ERROR_OUT_OF_MEMORY);
    for (uint64_t threshold : {size_t{0}, 8 * kMiB}) {
      EXPECT_OK(cu().cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
      EXPECT_OK(cu().cuMemAllocFromPoolAsync(&address, 8 * kMiB, pool, nullptr));
      EXPECT_EQ(free_bytes(), kRoom - 8 * kMiB);
      EXPECT_OK(cu().cuMemFreeAsync(address, nullptr));
      EXPECT_OK(cu().cuStreamSynchronize(nullptr));
      EXPECT_EQ(free_bytes(), kRoom - threshold);
    }
    EXPECT_OK(cu().cuMemPoolTrimTo(pool, 0));
    EXPECT_EQ(free_bytes(), kRoom);
  });
}

TEST(Memory, IsMappedVirtuallyAndLastsUntilItsLastMapping) {
  const Host host;
  with_context([] {
    const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                         .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle = 0;
    CUdeviceptr base = 0;
    EXPECT_EQ(cu().cuMemCreate(&handle, kMiB, &properties, 0), CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(cu().cuMemCreate(&handle, kGpuBytes, &properties, 0), CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT_OK(cu().cuMemCreate(&handle, 2 * kMiB, &properties, 0));
    EXPECT_OK(cu().cuMemAddressReserve(&base, 4 * kMiB, 0, 0, 0));
    for (const size_t offset : {size_t{0}, 2 * kMiB})
      EXPECT_OK(cu().cuMemMap(base + offset, 2 * kMiB, 0, handle, 0));
    EXPECT_EQ(cu().cuMemMap(base, 2 * kMiB, 0, handle, 0), CUDA_ERROR_INVALID_VALUE);
    EXPECT_OK(cu().cuMemRelease(handle));
    EXPECT_EQ(cu().cuMemsetD8_v2(base, 0, 1), CUDA_ERROR_INVALID_VALUE);
    EXPECT_OK(cu().cuMemSetAccess(base, 4 * kMiB, &access, 1));
    EXPECT_OK(cu().cuMemcpyHtoD_v2(base + 2 * kMiB - 2, "abcd", 4));
    EXPECT_EQ(read_gpu(base, 2), "cd");
    EXPECT_EQ(free_bytes(), kRoom - 2 * kMiB);
    EXPECT_OK(cu().cuMemUnmap(base, 4 * kMiB));
    EXPECT_OK(cu().cuMemAddressFree(base, 4 * kMiB));
    EXPECT_EQ(free_bytes(), kRoom);
  });
}

TEST(Memory, IsSharedWithTheCpuWhenManaged) {
  const Host host;
  with_context([] {
    CUdeviceptr address = 0;
    EXPECT_OK(cu().cuMemAllocManaged(&address, 4, CU_MEM_ATTACH_GLOBAL));
    EXPECT_OK(cu().cuMemPrefetchAsync(address, 4, 0, nullptr));
    EXPECT_OK(cu().cuMemsetD8_v2(address, 'm', 3));
    EXPECT_STREQ(reinterpret_cast<char*>(address), "mmm");
    EXPECT_EQ(cu().cuMemPrefetchAsync(allocate(4, 0), 4, 0, nullptr), CUDA_ERROR_INVALID_VALUE);
  });
}

TEST(Memory, OfTheHostIsRegisteredOnce) {
  const Host host;
  with_context([] {
    char bytes[16] = {};
    CUdeviceptr address = 0;
    EXPECT_EQ(cu().cuMemHostGetDevicePointer_v2(&address, bytes + 8, 0), CUDA_ERROR_INVALID_VALUE);
    EXPECT_OK(cu().cuMemHostRegister_v2(bytes + 8, 8, 0));
    EXPECT_EQ(cu().cuMemHostRegister_v2(bytes, 9, 0), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    EXPECT_OK(cu().cuMemHostGetDevicePointer_v2(&address, bytes + 8, 0));
    EXPECT_OK(cu().cuMemsetD8_v2(address, 'r', 2));
    EXPECT_STREQ(bytes + 8, "rr");
    EXPECT_OK(cu().cuMemHostUnregister(bytes + 8));
    EXPECT_EQ(cu().cuMemHostUnregister(bytes + 8), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  });
}

TEST(Contexts, TakeTheirMemoryAndHandlesWithThem) {
  const Host host;
  with_context([] {
    CUcontext context = nullptr;
    EXPECT_OK(cu().cuCtxCreate_v4(&context, nullptr, 0, 0));
    allocate(4 * kMiB, 0);
    CUstream stream = new_stream();
    EXPECT_EQ(free_bytes(), kRoom - kContextBytes - 4 * kMiB);
    EXPECT_OK(cu().cuCtxDestroy_v2(context));
    EXPECT_EQ(free_bytes(), kRoom);
    EXPECT_EQ(cu().cuStreamQuery(stream), CUDA_ERROR_INVALID_HANDLE);
    std::thread([] { EXPECT_EQ(cu().cuCtxSynchronize(), CUDA_ERROR_INVALID_CONTEXT); }).join();
    EXPECT_OK(cu().cuDevicePrimaryCtxRelease_v2(0));
    EXPECT_EQ(cu().cuCtxSynchronize(), CUDA_ERROR_CONTEXT_IS_DESTROYED);
  });
}

TEST(Streams, RunApartUnlessAnEventJoinsThem) {
  const Host host;
  with_context([] {
    CUstream held = new_stream();
    CUstream other = new_stream();
    CUevent event = new_event();
    const CUdeviceptr address = allocate(1, 'a');
    void* pinned = nullptr;
    EXPECT_OK(cu().cuMemAllocHost_v2(&pinned, 2));
    Barrier barrier(held);
    EXPECT_OK(cu().cuMemsetD8Async(address, 'b', 1, held));
    EXPECT_OK(cu().cuEventRecord(event, held));
    EXPECT_OK(spin(other, Seconds(0)));
    EXPECT_OK(cu().cuStreamSynchronize(other));
    EXPECT_OK(cu().cuStreamWaitEvent(other, event, 0));
    EXPECT_OK(cu().cuMemcpyDtoHAsync_v2(pinned, address, 1, other));
    EXPECT_EQ(read_gpu(address, 1), "a");
    EXPECT_EQ(cu().cuEventQuery(event), CUDA_ERROR_NOT_READY);
    EXPECT_EQ(cu().cuStreamQuery(other), CUDA_ERROR_NOT_READY);
    barrier.open();
    EXPECT_OK(cu().cuStreamSynchronize(other));
    EXPECT_STREQ(static_cast<char*>(pinned), "b");
  });
}

TEST(Streams, ZeroIsTheLegacyStreamOrTheThreadsOwnBySymbol) {
  const Host host;
  with_context([] {
    const CUdeviceptr address = allocate(1, 'a');
    Barrier barrier(new_stream(CU_STREAM_DEFAULT));
    EXPECT_OK(cu().cuMemsetD8Async_ptsz(address, 'b', 1, nullptr));
    EXPECT_OK(cu().cuStreamSynchronize_ptsz(nullptr));
    EXPECT_OK(cu().cuMemsetD8Async(address, 'c', 1, nullptr));
    EXPECT_EQ(cu().cuStreamQuery(nullptr), CUDA_ERROR_NOT_READY);
    char seen = 0;
    EXPECT_OK(cu().cuMemcpyDtoHAsync_v2(&seen, address, 1, new_stream()));
    EXPECT_EQ(seen, 'b');
    barrier.open();
    EXPECT_EQ(read_gpu(address, 1), "c");
  });
}

TEST(Kernels, TakeTheirTimeWithoutTheCpuAndAreRecorded) {
  const Host host;
  Program program([](Program&) {
    setenv("GPUROTA_JOB_ID", "41", 1);
    open_context(1);
    CUevent events[] = {new_event(), new_event()};
    const Seconds began = monotonic_now();
    const clock_t cpu = clock();
    EXPECT_OK(cu().cuEventRecord(events[0], nullptr));
    EXPECT_OK(spin(nullptr, Seconds(0.3)));
    EXPECT_OK(cu().cuEventRecord(events[1], nullptr));
    EXPECT_OK(cu().cuCtxSynchronize());
    EXPECT_GE(monotonic_now() - began, Seconds(0.299));
    EXPECT_LT(clock() - cpu, CLOCKS_PER_SEC / 10);
    float milliseconds = 0;
    EXPECT_OK(cu().cuEventElapsedTime_v2(&milliseconds, events[0], events[1]));
    EXPECT_GE(milliseconds, 299);
  });
  const pid_t pid = program.pid();
  program.finish();
  const Entry entry = host.record("event", "kernel", 1)[0];
  EXPECT_EQ((Words{entry.at("gpu"), entry.at("pid"), entry.at("job"), entry.at("name")}),
            (Words{host.uuid(1), std::to_string(pid), "41", "gpurota_spin"}));
  EXPECT_NEAR(entry.number("end") - entry.number("start"), 0.3, 1e-5);
  EXPECT_LE(entry.number("end"), unix_now());
}

TEST(Kernels, OfTwoProcessesOverlapInTheRecordEvenIfOneIsKilled) {
  const Host host;
  Program first([](Program& self) {
    open_context();
    EXPECT_OK(spin(nullptr, Seconds(3600)));
    self.pause();
  });
  first.reached();
  with_context([] {
    EXPECT_OK(spin(nullptr, Seconds(0.01)));
    EXPECT_OK(cu().cuCtxSynchronize());
  });
  const Entry inner = host.record("event", "kernel", 1)[0];
  first.kill();
  const Entry outer = host.record("event", "kernel", 2)[1];
  EXPECT_LT(outer.number("start"), inner.number("start"));
  EXPECT_GT(outer.number("end"), inner.number("end"));
  EXPECT_LE(outer.number("end"), unix_now());
}

TEST(Kernels, AreLaunchedEveryWayFromModulesAndLibraries) {
  const Host host;
  with_context([] {
    CUlibrary library = nullptr;
    CUkernel found = nullptr;
    const auto load = [&](const char* image) {
      return cu().cuLibraryLoadData(&library, image, nullptr, nullptr, 0, nullptr, nullptr, 0);
    };
    EXPECT_EQ(load("not a program"), CUDA_ERROR_INVALID_IMAGE);
    EXPECT_OK(load(".version 7.0\n.visible .entry other(.param .u32 x) {}"));
    EXPECT_EQ(cu().cuLibraryGetKernel(&found, library, "missing"), CUDA_ERROR_NOT_FOUND);
    EXPECT_OK(cu().cuLibraryGetKernel(&found, library, "other"));
    CUlaunchConfig shape{1, 1, 1, 32, 1, 1};
    EXPECT_OK(cu().cuLaunchKernelEx(&shape, reinterpret_cast<CUfunction>(found), nullptr, nullptr));
    EXPECT_OK(cu().cuLaunchCooperativeKernel(kernel("other"), 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr));
    EXPECT_OK(cu().cuLaunchKernel_ptsz(kernel("other"), 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
    shape.blockDimY = 64;
    EXPECT_EQ(cu().cuLaunchKernelEx(&shape, kernel("other"), nullptr, nullptr), CUDA_ERROR_INVALID_VALUE);
    const auto call_cuda = [](void*) { EXPECT_EQ(cu().cuCtxSynchronize(), CUDA_ERROR_NOT_PERMITTED); };
    EXPECT_OK(cu().cuLaunchHostFunc(nullptr, call_cuda, nullptr));
    EXPECT_OK(cu().cuCtxSynchronize());
  });
  EXPECT_EQ(host.record("name", "other", 3).size(), 3);
}

TEST(Kernels, SpoilTheirContextByLeavingTheirMemory) {
  const Host host;
  with_context([] {
    uint64_t buffer[] = {allocate(64, 0), 7};
    size_t size = sizeof buffer;
    void* extra[] = {reinterpret_cast<void*>(kLaunchParamBufferPointer), buffer,
                     reinterpret_cast<void*>(kLaunchParamBufferSize), &size, nullptr};
    EXPECT_OK(
        cu().cuLaunchKernel(kernel("gpurota_burn_digest"), 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, extra));
    EXPECT_EQ(cu().cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    EXPECT_EQ(cu().cuMemsetD8_v2(buffer[0], 0, 1), CUDA_ERROR_ILLEGAL_ADDRESS);
  });
}

TEST(Capture, DefersWorkOnJoinedStreamsUntilItsGraphIsLaunched) {
  const Host host;
  with_context([] {
    CUstream origin = new_stream();
    CUstream branch = new_stream();
    CUevent event = new_event();
    const CUdeviceptr address = allocate(2, '.');
    CUgraph graph = nullptr;
    for (const bool joined : {false, true}) {
      EXPECT_OK(cu().cuStreamBeginCapture_v2(origin, CU_STREAM_CAPTURE_MODE_GLOBAL));
      EXPECT_OK(cu().cuMemsetD8Async(address, 'g', 1, origin));
      EXPECT_OK(cu().cuEventRecord(event, origin));
      EXPECT_OK(cu().cuStreamWaitEvent(branch, event, 0));
      EXPECT_OK(cu().cuMemcpyDtoDAsync_v2(address + 1, address, 1, branch));
      EXPECT_OK(cu().cuEventRecord(event, branch));
      EXPECT_OK(joined ? cu().cuStreamWaitEvent(origin, event, 0) : CUDA_SUCCESS);
      EXPECT_EQ(cu().cuStreamEndCapture(origin, &graph),
                joined ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    }
    CUgraphExec executable = nullptr;
    EXPECT_OK(cu().cuGraphInstantiateWithFlags(&executable, graph, 0));
    EXPECT_OK(cu().cuCtxSynchronize());
    EXPECT_EQ(read_gpu(address, 2), "..");
    EXPECT_OK(cu().cuGraphLaunch(executable, nullptr));
    EXPECT_EQ(read_gpu(address, 2), "gg");
  });
}

/// Makes `call` on another thread during a capture. It spoils the capture if, and only if, it fails.
void expect_during_capture(CUstreamCaptureMode mode, CUresult expected,
                           const std::function<CUresult(CUstream)>& call) {
  CUstream stream = new_stream(CU_STREAM_DEFAULT);
  CUgraph graph = nullptr;
  const CUresult afterwards = expected == CUDA_SUCCESS ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  EXPECT_OK(cu().cuStreamBeginCapture_v2(stream, mode));
  std::thread([&] {
    open_context();
    EXPECT_EQ(call(stream), expected);
  }).join();
  EXPECT_EQ(spin(stream, Seconds(0)), afterwards);
  EXPECT_EQ(cu().cuStreamEndCapture(stream, &graph), afterwards);
  EXPECT_OK(cu().cuStreamSynchronize(stream));
}

TEST(Capture, IsInvalidatedByCallsThatItsModeForbids) {
  const Host host;
  with_context([] {
    constexpr auto kGlobal = CU_STREAM_CAPTURE_MODE_GLOBAL;
    constexpr auto kRelaxed = CU_STREAM_CAPTURE_MODE_RELAXED;
    constexpr auto kUnsupported = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    CUevent event = new_event();
    const auto query = [&](CUstream) { return cu().cuEventQuery(event); };
    expect_during_capture(kRelaxed, kUnsupported, [](CUstream) { return cu().cuCtxSynchronize(); });
    expect_during_capture(kRelaxed, kUnsupported, cu().cuStreamSynchronize);
    expect_during_capture(kRelaxed, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                          [](CUstream) { return spin(nullptr, Seconds(0)); });
    expect_during_capture(kGlobal, kUnsupported, query);
    expect_during_capture(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, CUDA_SUCCESS, query);
    expect_during_capture(kGlobal, CUDA_SUCCESS, [&](CUstream stream) {
      CUstreamCaptureMode mode = kRelaxed;
      EXPECT_OK(cu().cuThreadExchangeStreamCaptureMode(&mode));
      return query(stream);
    });
  });
}

}  // namespace
}  // namespace gpurota::test
