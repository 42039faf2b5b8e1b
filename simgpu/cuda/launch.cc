// Modules and libraries, and launching kernels, graphs and host functions.
#include <fcntl.h>

#include <set>

#include "base/text.h"
#include "simgpu/cuda/kernels.h"
#include "simgpu/cuda/streams.h"

namespace gpurota::simgpu {
namespace {

/// A library is a module that belongs to no context, and its kernels are that module's functions.
struct Module {
  std::shared_ptr<Context> context;
  /// The entries of PTX. Compiled code is not read, and is taken to have whatever is asked of it.
  std::optional<std::set<std::string, std::less<>>> entries;
  std::map<std::string, CUfunction> functions;
};

struct Function {
  std::shared_ptr<Context> context;
  std::string name;
};

using Modules = Handles<CUmodule, Module>;
using Functions = Handles<CUfunction, Function>;
using Executables = Handles<CUgraphExec, Graph>;

CUresult load(const void* image, std::shared_ptr<Context> context, CUmodule* handle) {
  if (image == nullptr || handle == nullptr) return CUDA_ERROR_INVALID_VALUE;
  auto module = std::make_shared<Module>(Module{.context = std::move(context)});
  const std::string_view text = static_cast<const char*>(image);
  // A cubin, a fat binary, and the wrapper that nvcc puts around one.
  const bool compiled = text.starts_with("\177ELF") || text.starts_with("\x50\xed\x55\xba") ||
                        text.starts_with("\xb1\x43\x62\x46");
  if (!compiled) {
    if (text.find(".version") == std::string_view::npos) return CUDA_ERROR_INVALID_IMAGE;
    module->entries.emplace();
    const auto words = split(text, " \t\r\n({");
    for (size_t index = 1; index < words.size(); ++index) {
      if (words[index - 1] == ".entry") module->entries->emplace(words[index]);
    }
  }
  return give(handle, the<Modules>().add(module));
}

CUresult find_function(CUfunction handle, std::shared_ptr<Function>& function) {
  CU_TRY(the<Functions>().find(handle, function));
  return function->context && !function->context->overhead ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS;
}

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

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  ENTER_CONTEXT();
  return load(image, context, module);
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*, void**) {
  return cuModuleLoadData(module, image);
}

CUresult cuModuleLoad(CUmodule* module, const char* path) {
  if (path == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const Fd file(::open(path, O_RDONLY | O_CLOEXEC));
  if (!file) return CUDA_ERROR_FILE_NOT_FOUND;
  std::string image;
  char piece[4096];
  for (ssize_t count = 0; (count = ::read(file.get(), piece, sizeof piece)) > 0;) image.append(piece, count);
  return cuModuleLoadData(module, image.c_str());
}

CUresult cuModuleUnload(CUmodule handle) {
  ENTER();
  std::shared_ptr<Module> module;
  CU_TRY(the<Modules>().find(handle, module));
  for (const auto& [name, function] : module->functions) the<Functions>().remove(function);
  return the<Modules>().remove(handle);
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  ENTER();
  std::shared_ptr<Module> module;
  CU_TRY(the<Modules>().find(handle, module));
  if (name == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (module->entries && !module->entries->contains(name)) return CUDA_ERROR_NOT_FOUND;
  CUfunction& known = module->functions[name];
  if (known == nullptr)
    known = the<Functions>().add(std::make_shared<Function>(Function{module->context, name}));
  return give(function, known);
}

CUresult cuLibraryLoadData(CUlibrary* library, const void* image, CUjit_option*, void**, unsigned,
                           CUlibraryOption*, void**, unsigned) {
  ENTER();
  CUmodule module = nullptr;
  CU_TRY(load(image, nullptr, &module));
  return give(library, reinterpret_cast<CUlibrary>(module));
}

CUresult cuLibraryUnload(CUlibrary library) { return cuModuleUnload(reinterpret_cast<CUmodule>(library)); }

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* name) {
  CUfunction function = nullptr;
  CU_TRY(cuModuleGetFunction(&function, reinterpret_cast<CUmodule>(library), name));
  return give(kernel, reinterpret_cast<CUkernel>(function));
}

CUresult cuLibraryGetModule(CUmodule* handle, CUlibrary library) {
  ENTER_CONTEXT();
  std::shared_ptr<Module> module;
  CU_TRY(the<Modules>().find(reinterpret_cast<CUmodule>(library), module));
  return give(handle, reinterpret_cast<CUmodule>(library));
}

CUresult cuKernelGetFunction(CUfunction* handle, CUkernel kernel) {
  ENTER_CONTEXT();
  std::shared_ptr<Function> function;
  CU_TRY(find_function(reinterpret_cast<CUfunction>(kernel), function));
  return give(handle, reinterpret_cast<CUfunction>(kernel));
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction handle) {
  ENTER();
  std::shared_ptr<Function> function;
  CU_TRY(find_function(handle, function));
  if (attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) return give(value, 1024);
  return give(value, attribute == CU_FUNC_ATTRIBUTE_NUM_REGS ? 32 : 0);
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute /*attribute*/, int /*value*/) {
  ENTER();
  std::shared_ptr<Function> function;
  return find_function(handle, function);
}

/// The shape is for cuLaunchGrid, which is not simulated, but some clients set it before any launch.
CUresult cuFuncSetBlockShape(CUfunction handle, int /*x*/, int /*y*/, int /*z*/) {
  ENTER();
  std::shared_ptr<Function> function;
  return find_function(handle, function);
}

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
