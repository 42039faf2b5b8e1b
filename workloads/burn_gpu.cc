#include "workloads/burn_gpu.h"

#include <algorithm>

#include "workloads/cuda_calls.h"

namespace gpurota::burn {
namespace {

using namespace cuda;

constexpr const char* kPtx =
#include "burn_ptx.inc"
    ;

/// The step count and the digest come before the data; see burn.ptx.
constexpr uint64_t kHeaderWords = 2;
constexpr unsigned kBlockThreads = 256;
constexpr unsigned kSweepBlocks = 1024;

}  // namespace

Result<Gpu> Gpu::start(const CudaDriver& driver, const Options& options, int ordinal) {
  Gpu gpu(driver, options);
  gpu.context_ = TRY(enter_context(driver, ordinal));
  CUmodule module = nullptr;
  CUfunction init = nullptr;
  CUDA(driver, cuModuleLoadData, &module, kPtx);
  CUDA(driver, cuModuleGetFunction, &init, module, "gpurota_burn_init");
  CUDA(driver, cuModuleGetFunction, &gpu.step_, module, "gpurota_burn_step");
  CUDA(driver, cuModuleGetFunction, &gpu.digest_, module, "gpurota_burn_digest");
  if (options.managed) {
    CUDA(driver, cuMemAllocManaged, &gpu.state_, options.memory.count, CU_MEM_ATTACH_GLOBAL);
  } else {
    CUDA(driver, cuMemAlloc_v2, &gpu.state_, options.memory.count);
  }
  void* readings = nullptr;
  CUDA(driver, cuMemAllocHost_v2, &readings, options.threads * sizeof(uint64_t));
  gpu.readings_ = static_cast<uint64_t*>(readings);
  gpu.events_.resize(options.threads);
  for (CUevent& event : gpu.events_)
    CUDA(driver, cuEventCreate, &event, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING);
  CUDA(driver, cuStreamCreate, &gpu.stream_, CU_STREAM_NON_BLOCKING);
  TRY(gpu.launch(init, kSweepBlocks, options.seed));
  CUDA(driver, cuStreamSynchronize, gpu.stream_);
  if (options.graphs) TRY(gpu.capture_step());
  return gpu;
}

Result<> Gpu::launch(CUfunction kernel, unsigned blocks, uint64_t last_argument) const {
  CUdeviceptr state = state_;
  uint64_t words = options_.memory.count / sizeof(uint64_t) - kHeaderWords;
  void* arguments[] = {&state, &words, &last_argument};
  CUDA(driver_, cuLaunchKernel, kernel, blocks, 1, 1, kBlockThreads, 1, 1, 0, stream_, arguments, nullptr);
  return {};
}

Result<> Gpu::capture_step() {
  CUgraph graph = nullptr;
  CUDA(driver_, cuStreamBeginCapture_v2, stream_, CU_STREAM_CAPTURE_MODE_GLOBAL);
  TRY(launch(step_, 1, options_.step_nanoseconds));
  CUDA(driver_, cuStreamEndCapture, stream_, &graph);
  CUDA(driver_, cuGraphInstantiateWithFlags, &graph_, graph, 0);
  CUDA(driver_, cuGraphDestroy, graph);
  return {};
}

Result<> Gpu::begin_step(unsigned thread) const {
  CUDA(driver_, cuCtxSetCurrent, context_);
  if (graph_ != nullptr) {
    CUDA(driver_, cuGraphLaunch, graph_, stream_);
  } else {
    TRY(launch(step_, 1, options_.step_nanoseconds));
  }
  CUDA(driver_, cuMemcpyDtoHAsync_v2, &readings_[thread], state_, sizeof(uint64_t), stream_);
  CUDA(driver_, cuEventRecord, events_[thread], stream_);
  return {};
}

Result<uint64_t> Gpu::end_step(unsigned thread) const {
  CUDA(driver_, cuEventSynchronize, events_[thread]);
  return readings_[thread];
}

Result<uint64_t> Gpu::digest() const {
  CUDA(driver_, cuCtxSetCurrent, context_);
  TRY(launch(digest_, kSweepBlocks, 0));
  CUDA(driver_, cuMemcpyDtoHAsync_v2, readings_, state_ + sizeof(uint64_t), sizeof(uint64_t), stream_);
  CUDA(driver_, cuStreamSynchronize, stream_);
  return readings_[0];
}

Result<> Gpu::reach(const Gpu& other) const {
  CUDA(driver_, cuCtxSetCurrent, context_);
  const CUresult result = driver_.cuCtxEnablePeerAccess(other.context_, 0);
  const bool indirect = result == CUDA_ERROR_PEER_ACCESS_UNSUPPORTED || result == CUDA_ERROR_TOO_MANY_PEERS;
  if (indirect || result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) return {};
  return check_cuda(result, "cuCtxEnablePeerAccess");
}

Result<> Gpu::copy_from(const Gpu& other) const {
  TRY(other.reach(*this));
  TRY(reach(other));
  const size_t size = options_.memory.count / sizeof(uint64_t) * sizeof(uint64_t);
  // The two states are alike, so without this a copy that did nothing would pass.
  CUDA(driver_, cuMemsetD8Async, state_, 0, size, stream_);
  CUDA(driver_, cuMemcpyPeerAsync, state_, context_, other.state_, other.context_, size, stream_);
  CUDA(driver_, cuMemsetD8Async, state_ + sizeof(uint64_t), 0, sizeof(uint64_t), stream_);
  return {};
}

Result<Bandwidth> measure_bandwidth(const CudaDriver& driver, int ordinal, Bytes size) {
  TRY(enter_context(driver, ordinal));
  CUdeviceptr on_gpu = 0;
  void* on_host = nullptr;
  CUDA(driver, cuMemAlloc_v2, &on_gpu, size.count);
  CUDA(driver, cuMemAllocHost_v2, &on_host, size.count);
  const auto rate = [&](Seconds time) { return static_cast<double>(size.count) / time.count(); };
  Bandwidth best;
  for (int round = 0; round < 8; ++round) {
    const Seconds began = monotonic_now();
    CUDA(driver, cuMemcpyHtoD_v2, on_gpu, on_host, size.count);
    const Seconds turned = monotonic_now();
    CUDA(driver, cuMemcpyDtoH_v2, on_host, on_gpu, size.count);
    best.to_host = std::max(best.to_host, rate(monotonic_now() - turned));
    best.to_gpu = std::max(best.to_gpu, rate(turned - began));
  }
  return best;
}

}  // namespace gpurota::burn
