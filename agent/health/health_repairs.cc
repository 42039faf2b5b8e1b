// Takes each repair through its hook and its burn-in. Those that need GPUs go one at a time.
#include <algorithm>
#include <thread>
#include <utility>

#include "agent/boot.h"
#include "agent/health/health.h"
#include "base/log.h"
#include "base/ranges.h"

namespace gpurota::agent::health {

namespace {

using proto::RepairReport;

/// The leader may know of a job's end a moment before its last process has gone.
constexpr Seconds kEmptyingTime{60};
constexpr Seconds kEmptyingGap{0.2};

proto::KeptRepair& find(Record& record, uint64_t id) {
  return *std::find_if(record.mutable_repairs()->begin(), record.mutable_repairs()->end(),
                       [&](const proto::KeptRepair& repair) { return repair.order().id() == id; });
}

}  // namespace

void Health::order(const proto::RepairOrder& order) {
  if (!accept_order(record_, order)) return;
  log::info("repair {} of {}: {}", order.id(), order.gpu().empty() ? "this host" : order.gpu(),
            order.reason());
  publish();
  advance_repairs();
}

bool Health::owns(pid_t pid) const {
  const proto::KeptRepair* repair = repair_of(record_, "");
  return repair != nullptr && working_.contains(repair->order().id()) && works_for(pid, repair->order());
}

void Health::advance_repairs() {
  const proto::KeptRepair* first = repair_of(record_, "");
  std::vector<uint64_t> due;
  for (const proto::KeptRepair& repair : record_.repairs()) {
    if (!has_ended(repair) && !working_.contains(repair.order().id()) &&
        (&repair == first || !needs_empty(repair.order())))
      due.push_back(repair.order().id());
  }
  for (const uint64_t id : due) begin(find(record_, id));
}

void Health::begin(proto::KeptRepair& repair) {
  const proto::RepairOrder& order = repair.order();
  if (repair.report().stage() == RepairReport::BURN_IN) return start_burn_in(repair);
  if (needs_empty(order) && repair.hook_boot().empty()) {
    if (host_.info.observing()) return finish(order.id(), fail("{} only observes", host_.config.name));
    const std::string occupant = handlers_.occupant(reach_of(order));
    const Seconds since = std::exchange(occupied_since_, std::nullopt).value_or(monotonic_now());
    if (!occupant.empty() && monotonic_now() > since + kEmptyingTime)
      return finish(order.id(), fail("nothing was done, since {} is still there", occupant));
    if (!occupant.empty()) {
      occupied_since_ = since;
      repair_timer_ = loop_.after(kEmptyingGap, [this] { advance_repairs(); });
      return;
    }
  }
  order.hook().empty() ? hook_ended(order.id(), {}) : start_hook(repair);
}

void Health::start_hook(proto::KeptRepair& repair) {
  const bool fresh = repair.hook_boot().empty();
  if (fresh) {
    repair.set_hook_boot(boot_id());
    if (const auto saved = save_record(host_.config, record_); !saved)
      return finish(repair.order().id(), saved.error().within("the hook was not run"));
  }
  working_.insert(repair.order().id());
  std::thread([this, repair, fresh] {
    loop_.post([this, id = repair.order().id(), outcome = run_hook(host_, repair, fresh)] {
      hook_ended(id, outcome);
    });
  }).detach();
}

void Health::hook_ended(uint64_t id, const HookOutcome& outcome) {
  proto::KeptRepair& repair = find(record_, id);
  // A reset takes the links of the GPU's peers down too, and starts their counters again.
  if (needs_empty(repair.order())) {
    hook_ended_at_ = monotonic_now();
    for (auto& [gpu, history] : histories_) history = {.uncorrected_errors = history.uncorrected_errors};
  }
  if (outcome.result && repair.order().burn_in()) {
    repair.mutable_report()->set_stage(RepairReport::BURN_IN);
    repair.mutable_report()->set_detail(*outcome.result);
    publish();
    if (!outcome.host_changed) start_burn_in(repair);
  } else {
    finish(id, outcome.result);
  }
  if (outcome.host_changed) handlers_.restart();
}

void Health::start_burn_in(proto::KeptRepair& repair) {
  const proto::RepairOrder& order = repair.order();
  const bool whole_host = order.gpu().empty();
  relapse_ = whole_host && !missing_.empty() ? missing_.front() + " is still missing" : "";
  std::vector<Check> checks;
  for (const proto::Ailment& ailment : record_.ailments()) {
    if (!contains(order.cures(), ailment.id())) continue;
    if (ailment.source() == "lost" && ailment.gpu().empty() && nvml::count_lost().value_or(1) > 0)
      relapse_ = ailment.detail();
    for (const auto& [name, check] : checks_) {
      if (ailment.source() == "check:" + name) checks.push_back(check);
    }
  }
  working_.insert(order.id());
  std::thread([this, order, checks] {
    const Result<std::string> result = burn_in(host_, order, checks);
    catch_up(gpus_of(host_, order.gpu()));
    loop_.post([this, id = order.id(), result] {
      finish(id, result && !relapse_.empty() ? fail("burn-in failed: {}", relapse_) : result);
    });
  }).detach();
}

void Health::finish(uint64_t id, const Result<std::string>& result) {
  const std::string& detail = result ? *result : result.error().message;
  log::write(result ? log::Level::kInfo : log::Level::kWarn,
             fmt::format("repair {} has {}: {}", id, result ? "passed" : "failed", detail));
  working_.erase(id);
  end_repair(record_, id, bool(result), detail);
  publish();
  loop_.post([this] { advance_repairs(); });
}

}  // namespace gpurota::agent::health
