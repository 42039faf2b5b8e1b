// Event sets, which deliver Xids.
#include "simgpu/nvml/session.h"

struct gpurota::nvml::nvmlEventSet_st {
  simgpu::GpuSet gpus = 0;
  /// How many of the host's Xids are behind it.
  uint64_t seen = 0;
  /// A registration has failed with NVML_ERROR_UNKNOWN.
  bool undefined = false;
};

namespace gpurota::simgpu {

nvmlReturn_t nvmlDeviceGetSupportedEventTypes(nvmlDevice_t device, unsigned long long* types) {
  return give_constant(device, types, kEventTypeXid);
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t* set) {
  return with_session(set, [&](const Session&) { return give(set, new nvmlEventSet_st); });
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set) {
  const nvmlReturn_t code = with_gpu(device, set, [&](const Session& session, unsigned gpu) {
    if (types != kEventTypeXid) return NVML_ERROR_NOT_SUPPORTED;
    const auto reply = ask_daemon(session.directory, {.verb = Verb::kCountXids});
    if (!reply) return NVML_ERROR_GPU_IS_LOST;
    if (set->gpus == 0) set->seen = reply->number;
    set->gpus |= only(gpu);
    return NVML_SUCCESS;
  });
  if (code == NVML_ERROR_UNKNOWN) set->undefined = true;
  return code;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t* event, unsigned milliseconds) {
  return with_session(set != nullptr ? event : nullptr, [&](const Session& session) {
    if (set->undefined) return NVML_ERROR_UNKNOWN;
    const auto reply =
        ask_daemon(session.directory,
                   {.verb = Verb::kNextXid, .gpus = set->gpus, .bytes = milliseconds, .number = set->seen});
    if (!reply) return NVML_ERROR_GPU_IS_LOST;
    set->seen = reply->number;
    if (!reply->ok) return session.any_lost(set->gpus) ? NVML_ERROR_GPU_IS_LOST : NVML_ERROR_TIMEOUT;
    return give(event, nvmlEventData_t{handle_of(reply->gpu), kEventTypeXid,
                                       static_cast<unsigned>(reply->code), ~0U, ~0U});
  });
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
  return with_session(set, [&](const Session&) {
    delete set;
    return NVML_SUCCESS;
  });
}

}  // namespace gpurota::simgpu
