// Who has a GPU's memory, and who keeps it busy.
#include <algorithm>
#include <cmath>

#include "simgpu/nvml/session.h"

namespace gpurota::simgpu {
namespace {

template <class Item>
std::optional<std::vector<Item>> ask_for_list(const Session& session, const Request& request) {
  const auto link = Link::open(session.directory);
  const auto reply = link ? link->ask(request) : std::nullopt;
  if (!reply) return std::nullopt;
  std::vector<Item> items(reply->number);
  if (!receive_message(link->socket(), items.data(), items.size() * sizeof(Item))) return std::nullopt;
  return items;
}

unsigned percent(double part) { return static_cast<unsigned>(std::lround(100 * std::min(1.0, part))); }

}  // namespace

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  return with_gpu(device, memory, [&](const Session& session, unsigned gpu) {
    if (memory->version != kMemoryVersion) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    const auto reply = ask_daemon(session.directory, {.verb = Verb::kUsage, .gpu = gpu});
    if (!reply) return NVML_ERROR_GPU_IS_LOST;
    const uint64_t reserved = uint64_t{session.host.reserved_mebibytes} << 20;
    return give(memory, nvmlMemory_v2_t{.version = kMemoryVersion,
                                        .total = session.host.gpu_bytes + reserved,
                                        .reserved = reserved,
                                        .free = session.host.gpu_bytes - reply->bytes,
                                        .used = reply->bytes});
  });
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  nvmlMemory_v2_t all{.version = kMemoryVersion};
  const nvmlReturn_t code = nvmlDeviceGetMemoryInfo_v2(device, memory != nullptr ? &all : nullptr);
  if (code != NVML_SUCCESS || memory == nullptr) return code;
  return give(memory, nvmlMemory_t{.total = all.total, .free = all.free, .used = all.reserved + all.used});
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count,
                                                     nvmlProcessInfo_t* list) {
  return with_gpu(device, count, [&](const Session& session, unsigned gpu) {
    const auto processes = ask_for_list<ProcessUsage>(session, {.verb = Verb::kUsage, .gpu = gpu});
    if (!processes) return NVML_ERROR_GPU_IS_LOST;
    if (std::exchange(*count, processes->size()) < processes->size()) return NVML_ERROR_INSUFFICIENT_SIZE;
    if (list == nullptr && !processes->empty()) return NVML_ERROR_INVALID_ARGUMENT;
    const bool metered = session.health(gpu).reporting != Reporting::kUnmetered;
    for (const ProcessUsage& process : *processes)
      *list++ = {static_cast<unsigned>(process.pid), metered ? process.bytes : kValueNotAvailable, ~0U, ~0U};
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* rates) {
  return with_gpu(device, rates, [&](const Session& session, unsigned gpu) {
    const double now = unix_seconds();
    const auto processes = ask_for_list<ProcessActivity>(
        session, {.verb = Verb::kActivity, .gpu = gpu, .start = now - 1, .end = now});
    if (!processes) return NVML_ERROR_GPU_IS_LOST;
    double busy = 0;
    for (const ProcessActivity& process : *processes) busy += process.busy;
    return give(rates, nvmlUtilization_t{.gpu = percent(busy)});
  });
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t* list,
                                             unsigned* count, unsigned long long since) {
  return with_gpu(device, count, [&](const Session& session, unsigned gpu) {
    const double now = unix_seconds();
    const auto processes = ask_for_list<ProcessActivity>(
        session,
        {.verb = Verb::kActivity, .gpu = gpu, .start = static_cast<double>(since) / 1e6, .end = now});
    if (!processes) return NVML_ERROR_GPU_IS_LOST;
    const unsigned room = std::exchange(*count, processes->size());
    if (processes->empty()) return NVML_ERROR_NOT_FOUND;
    if (list == nullptr || room < processes->size()) return NVML_ERROR_INSUFFICIENT_SIZE;
    for (const ProcessActivity& process : *processes) {
      *list++ = {static_cast<unsigned>(process.pid), static_cast<unsigned long long>(now * 1e6),
                 percent(process.busy)};
    }
    return NVML_SUCCESS;
  });
}

}  // namespace gpurota::simgpu
