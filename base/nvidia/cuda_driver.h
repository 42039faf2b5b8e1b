// The CUDA driver, loaded at run time.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/nvidia/cuda_abi.h"
#include "base/result.h"

namespace gpurota {

/// The driver's functions, named as it exports them. One that an older driver lacks is null.
struct CudaDriver {
  /// Opens libcuda.so.1, for the life of the process. It does not call cuInit.
  static Result<CudaDriver> load();

#define GPUROTA_PLAIN(name, suffix, version, parameters) cuda::name##suffix##_fn* name##suffix = nullptr;
#define GPUROTA_STREAM(name, suffix, version, per_thread, per_thread_version, parameters) \
  cuda::name##suffix##_fn* name##suffix = nullptr;                                        \
  cuda::name##suffix##_fn* name##suffix##per_thread = nullptr;
  GPUROTA_CUDA_PLAIN_FUNCTIONS(GPUROTA_PLAIN)
  GPUROTA_CUDA_CHECKPOINT_FUNCTIONS(GPUROTA_PLAIN)
  GPUROTA_CUDA_STREAM_FUNCTIONS(GPUROTA_STREAM)
#undef GPUROTA_STREAM
#undef GPUROTA_PLAIN
};

/// `CUDA_ERROR_OUT_OF_MEMORY (2)`, or `CUDA error 912` for a code that the project does not declare.
std::string describe(cuda::CUresult result);

/// Success, or an error that names `call` and describes `result`.
Result<> check_cuda(cuda::CUresult result, std::string_view call);

/// `GPU-xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx`, as NVML prints it.
std::string format_uuid(const cuda::CUuuid& uuid);
std::optional<cuda::CUuuid> parse_uuid(std::string_view text);

}  // namespace gpurota
