#include "base/nvidia/nvml.h"

#include <dlfcn.h>

#include <algorithm>
#include <string_view>

#include "base/nvidia/nvml_abi.h"

namespace gpurota {

using namespace nvml;

struct Nvml::Library {
  template <class Function>
  struct Entry {
    const char* symbol;
    Function* function = nullptr;
  };

#define ENTRY(symbol, ...) Entry<symbol##_fn> symbol{#symbol};
  GPUROTA_NVML_FUNCTIONS(ENTRY)
  ENTRY(nvmlErrorString)
  bool initialised = false;

  ~Library() {
    if (initialised) raw(nvmlShutdown);
  }

  template <class Function, class... Args>
  nvmlReturn_t raw(const Entry<Function>& entry, Args... args) const {
    return entry.function != nullptr ? entry.function(args...) : NVML_ERROR_NOT_SUPPORTED;
  }

  Result<> check(nvmlReturn_t code, std::string_view symbol) const {
    if (code == NVML_SUCCESS) return {};
    const char* meaning = nvmlErrorString.function != nullptr ? nvmlErrorString.function(code) : "error";
    return fail("{} failed: {} ({})", symbol, meaning, static_cast<int>(code));
  }

  template <class Function, class... Args>
  Result<> call(const Entry<Function>& entry, Args... args) const {
    return check(raw(entry, args...), entry.symbol);
  }

  /// For a function whose last parameters are a buffer and its size.
  template <class Function, class... Args>
  Result<std::string> text(const Entry<Function>& entry, Args... args) const {
    char buffer[kTextSize + 1] = {};
    TRY(call(entry, args..., buffer, kTextSize));
    return std::string(buffer);
  }

  Result<nvmlDevice_t> device(const std::string& uuid) const {
    nvmlDevice_t handle = nullptr;
    if (auto found = call(nvmlDeviceGetHandleByUUID, uuid.c_str(), &handle); !found) {
      return found.error().within(uuid);
    }
    return handle;
  }
};

Result<Nvml> Nvml::load() {
  void* handle = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  if (handle == nullptr) return fail("cannot load NVML: {}; is NVIDIA's driver installed?", dlerror());
  auto library = std::make_shared<Library>();
#define FIND(name, ...) library->name.function = reinterpret_cast<name##_fn*>(dlsym(handle, #name));
  GPUROTA_NVML_FUNCTIONS(FIND)
  FIND(nvmlErrorString)
  TRY(library->call(library->nvmlInit_v2));
  library->initialised = true;
  return Nvml(std::move(library));
}

Result<std::string> Nvml::driver_version() const {
  return library_->text(library_->nvmlSystemGetDriverVersion);
}

Result<std::vector<Nvml::Gpu>> Nvml::gpus() const {
  const Library& api = *library_;
  unsigned count = 0;
  TRY(api.call(api.nvmlDeviceGetCount_v2, &count));
  std::vector<Gpu> gpus;
  for (unsigned index = 0; index < count; ++index) {
    nvmlDevice_t device = nullptr;
    const nvmlReturn_t code = api.raw(api.nvmlDeviceGetHandleByIndex_v2, index, &device);
    if (code == NVML_ERROR_NO_PERMISSION) continue;
    TRY(api.check(code, api.nvmlDeviceGetHandleByIndex_v2.symbol));
    Gpu gpu{.index = index};
    gpu.uuid = TRY(api.text(api.nvmlDeviceGetUUID, device));
    gpu.name = TRY(api.text(api.nvmlDeviceGetName, device));
    TRY(api.call(api.nvmlDeviceGetMinorNumber, device, &gpu.minor_number));
    gpu.total = TRY(memory(gpu.uuid)).total;
    gpus.push_back(std::move(gpu));
  }
  return gpus;
}

Result<Nvml::Memory> Nvml::memory(const std::string& uuid) const {
  nvmlDevice_t device = TRY(library_->device(uuid));
  nvmlMemory_t memory{};
  TRY(library_->call(library_->nvmlDeviceGetMemoryInfo, device, &memory));
  return Memory{.total = {memory.total}, .free = {memory.free}, .used = {memory.used}};
}

Result<std::vector<Nvml::ComputeProcess>> Nvml::compute_processes(const std::string& uuid) const {
  const auto& list = library_->nvmlDeviceGetComputeRunningProcesses_v3;
  nvmlDevice_t device = TRY(library_->device(uuid));
  std::vector<nvmlProcessInfo_t> found;
  unsigned count = 0;
  nvmlReturn_t code = NVML_ERROR_INSUFFICIENT_SIZE;
  // Processes can start between one try and the next.
  for (int tries = 0; tries < 8 && code == NVML_ERROR_INSUFFICIENT_SIZE; ++tries) {
    count = 2 * count + 32;
    found.resize(count);
    code = library_->raw(list, device, &count, found.data());
  }
  TRY(library_->check(code, list.symbol));
  found.resize(count);
  std::vector<ComputeProcess> processes;
  processes.reserve(count);
  for (const nvmlProcessInfo_t& process : found) {
    const Bytes used{process.usedGpuMemory == kValueNotAvailable ? 0 : process.usedGpuMemory};
    processes.push_back({static_cast<pid_t>(process.pid), used});
  }
  return processes;
}

Result<double> Nvml::utilisation(const std::string& uuid) const {
  nvmlDevice_t device = TRY(library_->device(uuid));
  nvmlUtilization_t percent{};
  TRY(library_->call(library_->nvmlDeviceGetUtilizationRates, device, &percent));
  return std::min(1.0, percent.gpu / 100.0);
}

Result<Nvml::ProcessUtilisation> Nvml::process_utilisation(const std::string& uuid, uint64_t since) const {
  const auto& list = library_->nvmlDeviceGetProcessUtilization;
  nvmlDevice_t device = TRY(library_->device(uuid));
  std::vector<nvmlProcessUtilizationSample_t> samples;
  unsigned count = 32;
  nvmlReturn_t code = NVML_ERROR_INSUFFICIENT_SIZE;
  for (int tries = 0; tries < 8 && code == NVML_ERROR_INSUFFICIENT_SIZE; ++tries) {
    count = 2 * count + 64;
    samples.resize(count);
    code = library_->raw(list, device, samples.data(), &count, since);
  }
  // With no sample there is no time to go on from, and an idle spell must not dilute the next answer.
  if (code == NVML_ERROR_NOT_FOUND)
    return ProcessUtilisation{.until = static_cast<uint64_t>(unix_now() * 1e6)};
  TRY(library_->check(code, list.symbol));
  samples.resize(count);
  ProcessUtilisation found{.until = since};
  std::map<pid_t, int> counts;
  for (const nvmlProcessUtilizationSample_t& sample : samples) {
    const auto pid = static_cast<pid_t>(sample.pid);
    found.by_pid[pid] += std::min(1.0, sample.smUtil / 100.0);
    found.until = std::max<uint64_t>(found.until, sample.timeStamp);
    ++counts[pid];
  }
  for (auto& [pid, sum] : found.by_pid) sum /= counts[pid];
  return found;
}

Result<bool> Nvml::persistence_mode(const std::string& uuid) const {
  nvmlDevice_t device = TRY(library_->device(uuid));
  nvmlEnableState_t mode = NVML_FEATURE_DISABLED;
  TRY(library_->call(library_->nvmlDeviceGetPersistenceMode, device, &mode));
  return mode == NVML_FEATURE_ENABLED;
}

Result<bool> Nvml::mig_mode(const std::string& uuid) const {
  nvmlDevice_t device = TRY(library_->device(uuid));
  unsigned current = 0;
  unsigned pending = 0;
  const nvmlReturn_t code = library_->raw(library_->nvmlDeviceGetMigMode, device, &current, &pending);
  if (code == NVML_ERROR_NOT_SUPPORTED) return false;
  TRY(library_->check(code, library_->nvmlDeviceGetMigMode.symbol));
  return current == kMigEnabled;
}

Result<Nvml::PcieLink> Nvml::pcie_link(const std::string& uuid) const {
  nvmlDevice_t device = TRY(library_->device(uuid));
  PcieLink link;
  TRY(library_->call(library_->nvmlDeviceGetMaxPcieLinkGeneration, device, &link.generation));
  TRY(library_->call(library_->nvmlDeviceGetMaxPcieLinkWidth, device, &link.width));
  return link;
}

}  // namespace gpurota
