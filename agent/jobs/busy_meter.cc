#include "agent/jobs/busy_meter.h"

namespace gpurota::agent {

namespace {

/// The longest period over which a driver averages.
constexpr Seconds kSamplePeriod{1};

}  // namespace

BusyMeter::BusyMeter(EventLoop& loop, Nvml nvml, std::string uuid)
    : loop_(loop), nvml_(std::move(nvml)), uuid_(std::move(uuid)), sampled_at_(monotonic_now()) {
  timer_ = loop_.after(kSamplePeriod, [this] { tick(); });
}

Seconds BusyMeter::busy() {
  const Seconds now = monotonic_now();
  busy_ += (now - std::exchange(sampled_at_, now)) * nvml_.utilisation(uuid_).value_or(0);
  return busy_;
}

void BusyMeter::tick() {
  busy();
  timer_ = loop_.after(kSamplePeriod, [this] { tick(); });
}

}  // namespace gpurota::agent
