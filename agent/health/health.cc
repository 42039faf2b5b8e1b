// Ailments. health_repairs.cc has the repairs.
#include "agent/health/health.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "agent/boot.h"
#include "base/log.h"

namespace gpurota::agent::health {

namespace {

/// Silence is counted in looks, so that time in which the whole agent stood still is not held against the
/// driver.
constexpr int kLooksPerTimeout = 4;
constexpr Seconds kLogGap{60};
constexpr Seconds kXidNoteLife{24 * 3600};

}  // namespace

Health::Health(EventLoop& loop, const Host& host, Record record, Handlers handlers)
    : loop_(loop),
      host_(host),
      record_(std::move(record)),
      handlers_(std::move(handlers)),
      standards_{parse_rules(host.config.health_rules).value_or({}),
                 static_cast<double>(host.config.nvlink_errors)},
      checks_(checks_in(host.config.checks)) {}

void Health::start() {
  const std::string before = record_.SerializeAsString();
  find_missing();
  for (const proto::KnownGpu& gpu : record_.gpus()) {
    if (gpu.has_uncorrected_errors()) histories_[gpu.uuid()].uncorrected_errors = gpu.uncorrected_errors();
  }
  for (const auto standing = record_.ailments(); const proto::Ailment& ailment : standing) {
    const std::string& source = ailment.source();
    if (source.starts_with("check:") && !checks_.contains(source.substr(source.find(':') + 1)))
      pass("", source);
  }
  if (record_.SerializeAsString() != before) loop_.post([this] { publish(); });
  for (const auto& [name, check] : checks_) run_check_after(check, {});
  loop_.post([this] { advance_repairs(); });
  if (record_.gpus().empty()) return;
  const auto on_reading = [this](Reading reading) {
    loop_.post([this, taken = std::move(reading)] { take(taken); });
  };
  const auto on_return = [this] {
    loop_.post([this] {
      if (working_.empty()) handlers_.restart();
    });
  };
  sensor_.emplace(gpus_of(host_, ""), missing_, host_.config.health_interval,
                  host_.config.driver_timeout / kLooksPerTimeout, Sensor::Handlers{on_reading, on_return});
  sensor_->start();
  driver_timer_ = loop_.after(host_.config.driver_timeout / kLooksPerTimeout, [this] { watch_driver(); });
  // A hook that an earlier agent started may reset a GPU at any moment.
  if (const proto::KeptRepair* repair = repair_of(record_, "");
      repair != nullptr && repair->hook_boot() == boot_id() &&
      repair->report().stage() != proto::RepairReport::BURN_IN)
    close_driver(host_);
}

void Health::find_missing() {
  missing_ = take_stock(record_, gpus_of(host_, ""), host_.all_uuids(), host_.config.gpus);
  const bool answers = host_.nvml && host_.nvml->gpus();
  // Jobs run on while NVML cannot be loaded, as after an upgrade of the driver's packages.
  if (!answers && !missing_.empty()) {
    note(ruled({"", "driver", Response::kDrain, host_.no_gpus, "reboot"}, standards_.rules));
    return;
  }
  for (const std::string& gpu : missing_)
    note(ruled({gpu, "lost", Response::kHost, "the driver no longer shows the GPU"}, standards_.rules));
  const bool uses_all = host_.config.gpus.empty() && !host_.config.max_gpus;
  const unsigned nameless = answers && uses_all && missing_.empty() ? nvml::count_lost().value_or(0) : 0;
  if (nameless == 0) {
    pass("", "lost");
  } else {
    note({"", "lost", Response::kDrain, fmt::format("the driver cannot reach {} of its GPUs", nameless),
          "reboot"});
  }
}

void Health::catch_up(const Gpus& gpus) {
  if (sensor_) sensor_->catch_up(gpus);
}

void Health::take(const Reading& reading) {
  // A poll that was held up while NVML was closed says how things stood before the hook.
  if (reading.at < hook_ended_at_ && reading.xids.empty()) return;
  const proto::KeptRepair* repair = repair_of(record_, reading.gpu);
  History& history = histories_[reading.gpu];
  const auto errors_before = history.uncorrected_errors;
  const Verdict verdict = judge(reading, history, standards_);
  bool changed = false;
  for (const Finding& finding : verdict.findings) {
    const bool burning = repair != nullptr && repair->report().stage() == proto::RepairReport::BURN_IN;
    if (burning && finding.response >= Response::kDrain && relapse_.empty()) relapse_ = finding.detail;
    if (finding.response == Response::kJob) handlers_.on_job_fault(reading.gpu, finding.detail);
    // A reset takes links down, and the GPU away for a moment. What lasts is found in the burn-in.
    if (repair == nullptr || burning || repair->hook_boot().empty()) changed |= note(finding);
  }
  // A repair ends in its own time, with the ailments that it names.
  for (const std::string& source : verdict.passed) changed |= repair == nullptr && pass(reading.gpu, source);
  for (proto::KnownGpu& gpu : *record_.mutable_gpus()) {
    if (gpu.uuid() != reading.gpu || !history.uncorrected_errors ||
        history.uncorrected_errors == errors_before)
      continue;
    gpu.set_uncorrected_errors(*history.uncorrected_errors);
    unsaved_ = true;
  }
  if (changed) {
    publish();
  } else if (unsaved_) {
    unsaved_ = !save_record(host_.config, record_);
  }
}

bool Health::note(const Finding& finding) {
  if (const proto::Ailment* ailment = raise(record_, finding, unix_now())) {
    log::warn("ailment {}: {}", ailment->id(), describe(*ailment));
    return true;
  }
  if (finding.response != Response::kLog && finding.response != Response::kJob) return false;
  const auto [last, first] = logged_at_.try_emplace(finding.gpu + finding.source);
  if (first || monotonic_now() > last->second + kLogGap) {
    last->second = monotonic_now();
    log::info("{}: {}", finding.gpu.empty() ? finding.source : finding.gpu, finding.detail);
  }
  return false;
}

bool Health::pass(const std::string& gpu, const std::string& source) {
  if (!clear(record_, gpu, source)) return false;
  log::info("the ailment {} of {} has passed", source, gpu.empty() ? "this host" : gpu);
  return true;
}

void Health::watch_driver() {
  const Seconds timeout = host_.config.driver_timeout;
  driver_timer_ = loop_.after(timeout / kLooksPerTimeout, [this] { watch_driver(); });
  const bool repairing = repair_of(record_, "") != nullptr && !working_.empty();
  const uint64_t pulse = sensor_->pulse();
  const bool alive = std::exchange(pulse_, pulse) != pulse;
  silent_looks_ = alive || repairing ? 0 : std::min(silent_looks_ + 1, kLooksPerTimeout);
  bool changed = alive && !repairing && !host_.info.gpus().empty() && pass("", "driver");
  if (silent_looks_ == kLooksPerTimeout) {
    const std::string detail = "the driver has not answered for " + format_duration(timeout);
    changed |= note(ruled({"", "driver", Response::kDrain, detail, "reboot"}, standards_.rules));
  }
  for (const auto standing = record_.ailments(); const proto::Ailment& ailment : standing) {
    if (ailment.action() == proto::Ailment::NOTE && ailment.source().starts_with("xid-") &&
        unix_now() > ailment.since() + kXidNoteLife.count()) {
      changed |= pass(ailment.gpu(), ailment.source());
    }
  }
  if (changed) publish();
}

void Health::run_check_after(const Check& check, Seconds delay) {
  check_timers_[check.name] = loop_.after(delay, [this, &check] {
    // One that has a GPU open would spoil a reset, or take a burn-in for an intruder.
    if (repair_of(record_, "") != nullptr) return run_check_after(check, check.every);
    std::thread([this, &check] {
      const auto outcome = run_check(check, environment_for(host_, gpus_of(host_, "")));
      loop_.post([this, &check, finding = judge_check(check, outcome)] {
        run_check_after(check, check.every);
        if (repair_of(record_, "") != nullptr) return;
        const bool well = !finding || finding->response == Response::kLog;
        const bool raised = finding && note(*finding);
        if (raised || (well && pass("", "check:" + check.name))) publish();
      });
    }).detach();
  });
}

/// A full disk must not keep a fault from the leader. The record is saved again at the next reading.
void Health::publish() {
  const Result<> saved = save_record(host_.config, record_);
  if (!saved) log::error("the host's health is not on disk: {}", saved.error().message);
  unsaved_ = !saved;
  handlers_.on_change();
}

}  // namespace gpurota::agent::health
