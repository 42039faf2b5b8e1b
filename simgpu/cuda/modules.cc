#include "simgpu/cuda/modules.h"

#include <set>

#include "base/text.h"
#include "simgpu/files.h"

namespace gpurota::simgpu {
namespace {

/// A library is a module that belongs to no context, and its kernels are that module's functions.
struct Module {
  std::shared_ptr<Context> context;
  /// The entries of PTX. Compiled code is not read, and is taken to have whatever is asked of it.
  std::optional<std::set<std::string, std::less<>>> entries;
  std::map<std::string, CUfunction> functions;
};

using Modules = Handles<CUmodule, Module>;
using Functions = Handles<CUfunction, Function>;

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

}  // namespace

CUresult find_function(CUfunction handle, std::shared_ptr<Function>& function) {
  CU_TRY(the<Functions>().find(handle, function));
  return function->context && !function->context->overhead ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  ENTER_CONTEXT();
  return load(image, context, module);
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*, void**) {
  return cuModuleLoadData(module, image);
}

CUresult cuModuleLoad(CUmodule* module, const char* path) {
  if (path == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const auto image = read_whole(path);
  return image ? cuModuleLoadData(module, image->c_str()) : CUDA_ERROR_FILE_NOT_FOUND;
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

}  // namespace gpurota::simgpu
