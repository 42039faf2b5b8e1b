// Launching kernels, graphs and host functions.
#include "simgpu/cuda/kernels.h"
#include "simgpu/cuda/modules.h"
#include "simgpu/cuda/streams.h"

namespace gpurota::simgpu {
namespace {

using Executables = Handles<CUgraphExec, Graph>;

CUresult read_arguments(size_t count, void** parameters, void** extra, Arguments& arguments) {
  if (parameters != nullptr && extra != nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (count == 0) return CUDA_SUCCESS;
  if (parameters != nullptr) {
    for (size_t index = 0; index < count; ++index)
      std::memcpy(&arguments[index], parameters[index], sizeof(uint64_t));
    return CUDA_SUCCESS;
  }
  const void* buffer = nullptr;
  size_t size = 0;
  for (; extra != nullptr && reinterpret_cast<uintptr_t>(extra[0]) != kLaunchParamEnd; extra += 2) {
    const auto key = reinterpret_cast<uintptr_t>(extra[0]);
    if (key == kLaunchParamBufferPointer) buffer = extra[1];
    if (key == kLaunchParamBufferSize) size = *static_cast<size_t*>(extra[1]);
  }
  if (buffer == nullptr || size < count * sizeof(uint64_t)) return CUDA_ERROR_INVALID_VALUE;
  std::memcpy(arguments.data(), buffer, count * sizeof(uint64_t));
  return CUDA_SUCCESS;
}

bool fits(const CUlaunchConfig& shape) {
  const auto within = [](uint64_t value, uint64_t most) { return value >= 1 && value <= most; };
  return within(shape.gridDimX, INT32_MAX) && within(shape.gridDimY, 65535) &&
         within(shape.gridDimZ, 65535) && within(shape.blockDimX, 1024) && within(shape.blockDimY, 1024) &&
         within(shape.blockDimZ, 64) && shape.blockDimX * shape.blockDimY * shape.blockDimZ <= 1024;
}

CUresult launch(Call& call, const CUlaunchConfig& shape, CUfunction handle, void** parameters, void** extra) {
  std::shared_ptr<Stream> stream;
  std::shared_ptr<Function> function;
  CU_TRY(find_stream(call, shape.hStream, stream));
  CU_TRY(find_function(handle, function));
  if (function->context && function->context != stream->context) return CUDA_ERROR_INVALID_HANDLE;
  if (!fits(shape)) return CUDA_ERROR_INVALID_VALUE;
  Arguments arguments{};
  CU_TRY(read_arguments(parameter_count(function->name), parameters, extra, arguments));
  return submit(call, stream, kernel_work(function->name, arguments));
}

CUresult launch_on_host(Call& call, CUstream stream, CUhostFn function, void* data) {
  if (function == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const auto action = [=] {
    function(data);
    return CUDA_SUCCESS;
  };
  return submit(call, stream, {.kind = WorkKind::kHostFunction, .action = action});
}

CUresult add_callback(Call& call, CUstream handle, CUstreamCallback callback, void* data, unsigned flags) {
  std::shared_ptr<Stream> stream;
  CU_TRY(find_stream(call, handle, stream));
  CU_TRY(refuse_if_capturing(*stream));
  if (callback == nullptr || flags != 0) return CUDA_ERROR_INVALID_VALUE;
  const auto action = [=, context = stream->context] {
    Lock lock(driver().mutex);
    const CUresult status = context->fault;
    lock.unlock();
    callback(handle, status, data);
    return CUDA_SUCCESS;
  };
  return submit(call, stream, {.kind = WorkKind::kHostFunction, .action = action});
}

enum class GraphUse { kUpload, kLaunch };

CUresult use_graph(Call& call, CUgraphExec handle, CUstream stream_handle, GraphUse use) {
  std::shared_ptr<Stream> stream;
  std::shared_ptr<Graph> graph;
  CU_TRY(find_stream(call, stream_handle, stream));
  CU_TRY(refuse_if_capturing(*stream));
  CU_TRY(the<Executables>().find(handle, graph));
  if (use == GraphUse::kLaunch) {
    for (const Work& work : *graph) enqueue(stream, work);
  }
  return submit(call, stream, {});
}

}  // namespace

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph handle, unsigned long long /*flags*/) {
  ENTER_CONTEXT();
  std::shared_ptr<Graph> graph;
  CU_TRY(the<Graphs>().find(handle, graph));
  return give(executable, the<Executables>().add(graph));
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  ENTER();
  return the<Executables>().remove(executable);
}

CUresult cuGraphDestroy(CUgraph graph) {
  ENTER();
  return the<Graphs>().remove(graph);
}

// clang-format off
STREAM_ENTRY(cuLaunchKernel, _ptsz,
             (CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
              unsigned shared, CUstream stream, void** parameters, void** extra),
             launch(call, {gx, gy, gz, bx, by, bz, shared, stream}, function, parameters, extra))
STREAM_ENTRY(cuLaunchCooperativeKernel, _ptsz,
             (CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
              unsigned shared, CUstream stream, void** parameters),
             launch(call, {gx, gy, gz, bx, by, bz, shared, stream}, function, parameters, nullptr))
STREAM_ENTRY(cuLaunchKernelEx, _ptsz,
             (const CUlaunchConfig* shape, CUfunction function, void** parameters, void** extra),
             shape == nullptr ? CUDA_ERROR_INVALID_VALUE : launch(call, *shape, function, parameters, extra))
STREAM_ENTRY(cuLaunchHostFunc, _ptsz, (CUstream stream, CUhostFn function, void* data),
             launch_on_host(call, stream, function, data))
STREAM_ENTRY(cuStreamAddCallback, _ptsz, (CUstream stream, CUstreamCallback callback, void* data, unsigned flags),
             add_callback(call, stream, callback, data, flags))
STREAM_ENTRY(cuGraphLaunch, _ptsz, (CUgraphExec graph, CUstream stream),
             use_graph(call, graph, stream, GraphUse::kLaunch))
STREAM_ENTRY(cuGraphUpload, _ptsz, (CUgraphExec graph, CUstream stream),
             use_graph(call, graph, stream, GraphUse::kUpload))
// clang-format on

}  // namespace gpurota::simgpu
