// How a client finds functions, versions and the names of errors. None of it needs cuInit.
#include <string_view>

#include "simgpu/cuda/entry.h"
#include "simgpu/link.h"

namespace gpurota::simgpu {
namespace {

/// With no host to ask, the library is the newest driver that it can be.
int cuda_version() {
  static const int version =
      read_host(device_directory()).value_or(HostInfo{.cuda_version = 13000}).cuda_version;
  return version;
}

bool has_checkpoint_calls() {
  const auto host = read_host(device_directory());
  return !host || host->driver_major >= kFirstCheckpointDriver;
}

struct Variant {
  std::string_view name;
  int version = 0;
  bool per_thread = false;
  void* function = nullptr;
};

#define PLAIN(name, suffix, version, ...) {#name, version, false, reinterpret_cast<void*>(name##suffix)},
#define CHECKPOINT(name, suffix, version, ...) {#name, version, false, reinterpret_cast<void*>(caller::name)},
#define STREAM(name, suffix, version, per_thread, per_thread_version, ...) \
  {#name, version, false, reinterpret_cast<void*>(name##suffix)},          \
      {#name, per_thread_version, true, reinterpret_cast<void*>(name##suffix##per_thread)},

// clang-format off
const Variant kVariants[] = {
    GPUROTA_CUDA_PLAIN_FUNCTIONS(PLAIN)
    GPUROTA_CUDA_CHECKPOINT_FUNCTIONS(CHECKPOINT)
    GPUROTA_CUDA_STREAM_FUNCTIONS(STREAM)
    // These are not simulated, and an older variant would have the wrong signature.
    {"cuCtxCreate", 11040, false, nullptr},
    {"cuStreamGetCtx", 12050, false, nullptr},
    {"cuStreamGetCtx", 12050, true, nullptr},
};
// clang-format on

}  // namespace

// An indirect function lets dlsym find nothing, as it does in a driver from before these calls.
#define EXPORT(name, ...)                                                                 \
  extern "C" {                                                                            \
  name##_fn* resolve_##name() { return has_checkpoint_calls() ? caller::name : nullptr; } \
  name##_fn name __attribute__((ifunc("resolve_" #name)));                                \
  }
GPUROTA_CUDA_CHECKPOINT_FUNCTIONS(EXPORT)

CUresult cuGetProcAddress_v2(const char* name, void** function, int version, uint64_t flags,
                             CUdriverProcAddressQueryResult* status) {
  if (name == nullptr || function == nullptr || flags > CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  const Variant* best = nullptr;
  auto outcome = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  for (const Variant& variant : kVariants) {
    if (variant.name != name || variant.version > cuda_version() || (variant.per_thread && !per_thread))
      continue;
    outcome = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    if (variant.version > version) continue;
    if (best == nullptr ||
        std::pair(variant.version, variant.per_thread) > std::pair(best->version, best->per_thread)) {
      best = &variant;
    }
  }
  *function = best != nullptr ? best->function : nullptr;
  if (best != nullptr)
    outcome = *function != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  if (status != nullptr) *status = outcome;
  return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char* name, void** function, int version, uint64_t flags) {
  CU_TRY(cuGetProcAddress_v2(name, function, version, flags, nullptr));
  return *function != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

/// The tables are NVIDIA's private interface, and are not imitated.
CUresult cuGetExportTable(const void** table, const CUuuid* /*id*/) {
  CU_TRY(give(table, nullptr));
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuDriverGetVersion(int* version) { return give(version, cuda_version()); }

CUresult cuGetErrorName(CUresult code, const char** text) {
  switch (code) {
#define NAME(name, value) \
  case name:              \
    return give(text, #name);
    GPUROTA_CUresult_VALUES(NAME)
  }
  give(text, nullptr);
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult code, const char** text) { return cuGetErrorName(code, text); }

}  // namespace gpurota::simgpu
