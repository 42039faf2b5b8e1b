#include "agent/health/sensor.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "base/nvidia/nvml_abi.h"
#include "base/nvidia/nvml_access.h"
#include "base/ranges.h"
#include "base/threads.h"

namespace gpurota::agent::health {

namespace {

/// A repair may have to wait this long before it can close NVML.
constexpr Seconds kLongestWait{5};
constexpr Seconds kPauseAfterFailure{2};
constexpr Seconds kBellLead{0.05};
constexpr Seconds kCatchUpTime{5};
/// While no link has new errors and no GPU is throttled, polls are spaced out, up to this many intervals,
/// until they take no more than this part of a core.
constexpr double kLongestStretch = 10;
constexpr double kShareOfCore = 0.0002;
/// One faulty kernel can raise thousands.
constexpr int kMostXidsAtOnce = 1024;

void read_into(std::map<std::string, Reading>& readings, const std::string& gpu, bool with_links) {
  if (auto vitals = nvml::read_vitals(gpu, with_links))
    readings[gpu] = {.gpu = gpu, .vitals = *std::move(vitals), .at = monotonic_now()};
}

}  // namespace

Sensor::Sensor(std::vector<std::string> gpus, std::vector<std::string> missing, Seconds interval,
               Seconds pulse_gap, Handlers handlers)
    : gpus_(std::move(gpus)),
      missing_(std::move(missing)),
      interval_(interval),
      longest_wait_(std::min({kLongestWait, 2 * interval, pulse_gap})),
      handlers_(std::move(handlers)),
      bell_(gpus_),
      xids_(gpus_) {}

void Sensor::start() {
  // No Xid is missed from here on, however late the thread starts.
  if (!gpus_.empty()) {
    (void)bell_.next({});
    hand_over({}, {});
  }
  std::thread([this] { run(); }).detach();
}

void Sensor::run() {
  bool deaf = false;
  for (Seconds poll_at{};; ++pulse_) {
    if (monotonic_now() >= poll_at) poll_at = poll() + monotonic_now();
    const Seconds wait = std::clamp(poll_at - monotonic_now(), Seconds(0.01), longest_wait_);
    if (gpus_.empty()) {
      std::this_thread::sleep_for(wait);
    } else if (const auto rung = bell_.next(wait); !rung) {
      // A GPU may have been lost; or this driver has no events.
      if (!std::exchange(deaf, true)) catch_up(gpus_);
      std::this_thread::sleep_for(std::min(kPauseAfterFailure, longest_wait_));
    } else if (!rung->has_value()) {
      deaf = false;
    } else {
      for (int more = 0; more < kMostXidsAtOnce && bell_.next({}).value_or({}).has_value();) ++more;
      const std::lock_guard lock(mutex_);
      hand_over({}, kBellLead);
    }
  }
}

Seconds Sensor::poll() {
  const Seconds before = thread_cpu_time();
  uint64_t link_errors = 0;
  bool throttled = false;
  std::map<std::string, Reading> readings;
  for (const std::string& gpu : gpus_) {
    read_into(readings, gpu, true);
    ++pulse_;
  }
  for (const auto& [gpu, reading] : readings) {
    for (const auto& [number, link] : reading.vitals.links) link_errors += link.errors;
    throttled |= (reading.vitals.slowdowns.value_or(0) & nvml::kSlowdownHardware) != 0;
  }
  if (!gpus_.empty()) {
    const std::lock_guard lock(mutex_);
    hand_over(std::move(readings), {});
  }
  if (!missing_.empty()) look_for_missing();
  if (std::exchange(link_errors_, link_errors) != link_errors || throttled) return interval_;
  return std::clamp((thread_cpu_time() - before) / kShareOfCore, interval_, kLongestStretch * interval_);
}

void Sensor::look_for_missing() {
  if (!nvml_) {
    auto loaded = Nvml::load();
    if (!loaded) return;
    nvml_ = *std::move(loaded);
  }
  for (const Nvml::Gpu& gpu : nvml_->gpus().value_or({})) {
    if (contains(missing_, gpu.uuid)) return handlers_.on_return();
  }
}

void Sensor::catch_up(const std::vector<std::string>& gpus) {
  const nvml::Patience brief(kCatchUpTime);
  std::map<std::string, Reading> readings;
  for (const std::string& gpu : gpus) read_into(readings, gpu, false);
  const std::unique_lock lock(mutex_, std::chrono::duration_cast<std::chrono::milliseconds>(kCatchUpTime));
  if (lock.owns_lock() && !gpus_.empty()) hand_over(std::move(readings), {});
}

/// The vitals are read before the Xids, so that an Xid is known by the time that its effects are; and again
/// after them, for the driver's advice.
void Sensor::hand_over(std::map<std::string, Reading> readings, Seconds first_wait) {
  std::map<std::string, std::vector<unsigned>> xids;
  for (int taken = 0; taken < kMostXidsAtOnce; ++taken) {
    const std::optional<nvml::Xid> xid = xids_.next(taken == 0 ? first_wait : Seconds(0)).value_or({});
    if (!xid) break;
    std::vector<unsigned>& codes = xids[xid->gpu];
    if (!contains(codes, xid->code)) codes.push_back(xid->code);
  }
  for (auto& [gpu, codes] : xids) {
    // The very fault may have hung the driver, and must be reported all the same.
    const nvml::Patience brief(kCatchUpTime);
    readings[gpu] = {gpu, std::move(codes), nvml::read_vitals(gpu, false).value_or({}), monotonic_now()};
  }
  for (auto& [gpu, reading] : readings) handlers_.on_reading(std::move(reading));
}

}  // namespace gpurota::agent::health
