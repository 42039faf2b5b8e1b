// What the driver and the GPUs are.
#include "simgpu/nvml/session.h"

namespace gpurota::simgpu {
namespace {

nvmlReturn_t give_text(char* output, unsigned size, const std::string& text) {
  if (text.size() >= size) return NVML_ERROR_INSUFFICIENT_SIZE;
  output[text.copy(output, size)] = '\0';
  return NVML_SUCCESS;
}

}  // namespace

nvmlReturn_t nvmlSystemGetDriverVersion(char* text, unsigned size) {
  return with_session(
      text, [&](const Session& session) { return give_text(text, size, session.host.driver_version.get()); });
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int* version) {
  return with_session(version,
                      [&](const Session& session) { return give(version, session.host.cuda_version); });
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  return with_session(count, [&](const Session& session) { return give(count, session.visible.size()); });
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  return with_session(device, [&](const Session& session) {
    if (index >= session.visible.size()) return NVML_ERROR_INVALID_ARGUMENT;
    if (session.health(session.visible[index]).lost) return NVML_ERROR_GPU_IS_LOST;
    return give(device, handle_of(session.visible[index]));
  });
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  return with_session(uuid != nullptr ? device : nullptr, [&](const Session& session) {
    if (session.any_lost(~GpuSet{0})) return NVML_ERROR_GPU_IS_LOST;
    for (const unsigned gpu : session.visible) {
      if (session.host.gpus[gpu].uuid_text.get() == uuid) return give(device, handle_of(gpu));
    }
    return NVML_ERROR_NOT_FOUND;
  });
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned* index) {
  return with_gpu(device, index, [&](const Session& session, unsigned gpu) {
    for (*index = 0; session.visible[*index] != gpu;) ++*index;
    return NVML_SUCCESS;
  });
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* text, unsigned size) {
  return with_gpu(device, text, [&](const Session& session, unsigned) {
    return give_text(text, size, session.host.model.get());
  });
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* text, unsigned size) {
  return with_gpu(device, text, [&](const Session& session, unsigned gpu) {
    return give_text(text, size, session.host.gpus[gpu].uuid_text.get());
  });
}

nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned* number) {
  return with_gpu(device, number, [&](const Session&, unsigned gpu) { return give(number, gpu); });
}

nvmlReturn_t nvmlDeviceGetPersistenceMode(nvmlDevice_t device, nvmlEnableState_t* mode) {
  return with_gpu(device, mode,
                  [&](const Session& session, unsigned) { return give(mode, session.host.persistence); });
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* current, unsigned* pending) {
  const nvmlReturn_t code = give_constant(device, current, 0U);
  return code != NVML_SUCCESS ? code : give_constant(device, pending, 0U);
}

nvmlReturn_t nvmlDeviceGetMaxPcieLinkGeneration(nvmlDevice_t device, unsigned* generation) {
  return give_constant(device, generation, 4U);
}

nvmlReturn_t nvmlDeviceGetMaxPcieLinkWidth(nvmlDevice_t device, unsigned* width) {
  return give_constant(device, width, 16U);
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkGeneration(nvmlDevice_t device, unsigned* generation) {
  return nvmlDeviceGetMaxPcieLinkGeneration(device, generation);
}

nvmlReturn_t nvmlDeviceGetCurrPcieLinkWidth(nvmlDevice_t device, unsigned* width) {
  return nvmlDeviceGetMaxPcieLinkWidth(device, width);
}

}  // namespace gpurota::simgpu
