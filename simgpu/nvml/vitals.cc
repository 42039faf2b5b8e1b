// The counters and states in which a GPU's troubles show.
#include <algorithm>

#include "simgpu/nvml/session.h"

namespace gpurota::simgpu {
namespace {

/// As `with_gpu`, for `answer(health)`.
template <class Answer>
nvmlReturn_t with_health(nvmlDevice_t device, const void* output, Answer answer) {
  return with_gpu(device, output,
                  [&](const Session& session, unsigned gpu) { return answer(session.health(gpu)); });
}

unsigned state_of(const GpuHealth& health, unsigned link) {
  if (link == 0 && health.link == LinkCondition::kAsleep) return kLinkAsleep;
  return link == 0 && health.link == LinkCondition::kDown ? kLinkInactive : kLinkActive;
}

std::optional<unsigned> value_of(const nvmlFieldValue_t& field, const HostInfo& host,
                                 const GpuHealth& health) {
  constexpr unsigned kFirstAdvisingDriver = 570;
  if (field.fieldId == kFieldRecoveryAction && host.driver_major >= kFirstAdvisingDriver)
    return health.recovery;
  if (field.fieldId == kFieldLinkState && field.scopeId < kLinks) return state_of(health, field.scopeId);
  return std::nullopt;
}

}  // namespace

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type,
                                         nvmlEccCounterType_t /*counter*/, unsigned long long* count) {
  return with_health(device, count, [&](const GpuHealth& health) {
    return give(count, type == NVML_MEMORY_ERROR_TYPE_UNCORRECTED ? health.uncorrected_errors : 0);
  });
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned* corrected, unsigned* uncorrected,
                                       unsigned* pending, unsigned* failed) {
  if (corrected == nullptr || uncorrected == nullptr || pending == nullptr)
    return NVML_ERROR_INVALID_ARGUMENT;
  return with_health(device, failed, [&](const GpuHealth& health) {
    *corrected = 0;
    *uncorrected = *pending = health.remap_pending ? 1 : 0;
    return give(failed, health.remap_failed);
  });
}

nvmlReturn_t nvmlDeviceGetRetiredPagesPendingStatus(nvmlDevice_t device, nvmlEnableState_t* pending) {
  return with_health(device, pending, [](const GpuHealth&) { return NVML_ERROR_NOT_SUPPORTED; });
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device, unsigned long long* reasons) {
  return with_health(device, reasons, [&](const GpuHealth& health) {
    return give(reasons, health.throttled ? kSlowdownHardware | kSlowdownHot : 0);
  });
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device, unsigned long long* reasons) {
  return nvmlDeviceGetCurrentClocksEventReasons(device, reasons);
}

nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t* active) {
  if (link >= kLinks) return NVML_ERROR_INVALID_ARGUMENT;
  return with_health(device, active, [&](const GpuHealth& health) {
    return give(active, state_of(health, link) == kLinkActive);
  });
}

nvmlReturn_t nvmlDeviceGetNvLinkErrorCounter(nvmlDevice_t device, unsigned link,
                                             nvmlNvLinkErrorCounter_t counter, unsigned long long* count) {
  if (link >= kLinks) return NVML_ERROR_INVALID_ARGUMENT;
  return with_health(device, count, [&](const GpuHealth& health) {
    const bool failing =
        health.link_failing_since > 0 && link == 0 && counter == NVML_NVLINK_ERROR_DL_CRC_FLIT;
    const double seconds = failing ? std::max(0.0, unix_seconds() - health.link_failing_since) : 0;
    return give(count, 10 * seconds * seconds);
  });
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t* fields) {
  return with_gpu(device, fields, [&](const Session& session, unsigned gpu) {
    for (nvmlFieldValue_t* field = fields; field < fields + count; ++field) {
      const auto value = value_of(*field, session.host, session.health(gpu));
      field->nvmlReturn = value ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
      field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
      if (value) field->value.uiVal = *value;
    }
    return NVML_SUCCESS;
  });
}

}  // namespace gpurota::simgpu
