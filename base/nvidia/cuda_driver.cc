#include "base/nvidia/cuda_driver.h"

#include <dlfcn.h>

#include <cstdint>

#include "base/text.h"

namespace gpurota {
namespace {

constexpr std::string_view kUuidPrefix = "GPU-";

bool dash_before(size_t byte) { return byte == 4 || byte == 6 || byte == 8 || byte == 10; }

}  // namespace

Result<CudaDriver> CudaDriver::load() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr)
    return fail("cannot load the CUDA driver: {}; is NVIDIA's driver installed?", dlerror());
  CudaDriver driver;
  const auto find = [&]<class Function>(Function*& slot, const char* symbol) {
    slot = reinterpret_cast<Function*>(dlsym(library, symbol));
  };
#define PLAIN(name, suffix, ...) find(driver.name##suffix, #name #suffix);
#define STREAM(name, suffix, version, per_thread, ...) \
  find(driver.name##suffix, #name #suffix);            \
  find(driver.name##suffix##per_thread, #name #suffix #per_thread);
  GPUROTA_CUDA_PLAIN_FUNCTIONS(PLAIN)
  GPUROTA_CUDA_CHECKPOINT_FUNCTIONS(PLAIN)
  GPUROTA_CUDA_STREAM_FUNCTIONS(STREAM)
  if (driver.cuInit == nullptr) return fail("libcuda.so.1 has no cuInit; reinstall NVIDIA's driver");
  return driver;
}

std::string describe(cuda::CUresult result) {
  switch (result) {
#define NAME(name, value) \
  case cuda::name:        \
    return #name " (" #value ")";
    GPUROTA_CUresult_VALUES(NAME)
  }
  return fmt::format("CUDA error {}", static_cast<int>(result));
}

Result<> check_cuda(cuda::CUresult result, std::string_view call) {
  if (result != cuda::CUDA_SUCCESS) return fail("{} failed with {}", call, describe(result));
  return {};
}

std::string format_uuid(const cuda::CUuuid& uuid) {
  std::string text(kUuidPrefix);
  for (size_t byte = 0; byte < sizeof uuid.bytes; ++byte) {
    text += fmt::format("{}{:02x}", dash_before(byte) ? "-" : "", static_cast<uint8_t>(uuid.bytes[byte]));
  }
  return text;
}

std::optional<cuda::CUuuid> parse_uuid(std::string_view text) {
  if (!text.starts_with(kUuidPrefix) || text.size() != kUuidPrefix.size() + 36) return std::nullopt;
  size_t at = kUuidPrefix.size();
  cuda::CUuuid uuid{};
  for (size_t byte = 0; byte < sizeof uuid.bytes; ++byte, at += 2) {
    if (dash_before(byte) && text[at++] != '-') return std::nullopt;
    const auto value = parse_number<uint8_t>(text.substr(at, 2), 16);
    if (!value) return std::nullopt;
    uuid.bytes[byte] = static_cast<char>(*value);
  }
  return uuid;
}

}  // namespace gpurota
