#include "scheduler/leader/hosts/repair_book.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/log.h"
#include "base/ranges.h"
#include "base/text.h"
#include "proto/ailments.h"
#include "scheduler/leader/hosts/closures.h"
#include "scheduler/leader/planning/policy_updates.h"

namespace gpurota::leader {
namespace {

using proto::ClosureEntry;

constexpr uint32_t kVersion = 1;
constexpr std::string_view kRepairs = "repairs";
constexpr std::string_view kRolling = "rolling";
constexpr std::string_view kOutcomes = "repair-outcome";
constexpr std::string_view kSourcePrefix = "repair:";

constexpr int kMostEvents = 60;
constexpr size_t kLongestText = 1024;
constexpr size_t kCausesNamed = 3;
constexpr double kOutcomesLastS = 400 * 86400.0;
/// No deadline passes so soon after a start: the host may long have had its answer ready.
constexpr Seconds kTimeToConnect{120};

Result<> check_version(uint32_t version) {
  if (version <= kVersion) return {};
  return fail("the ledger has repairs in format {}, and this leader knows only {}; upgrade it", version,
              kVersion);
}

std::string source_of(const Repair& repair) {
  const std::string target = repair.gpu().empty() ? "host" : repair.gpu();
  return std::string(kSourcePrefix) + (repair.rolling() != 0 ? "rolling" : target);
}

/// The agent itself starts no job on a GPU with such an ailment.
bool bars_starts(const proto::Ailment& ailment) {
  return !ailment.gpu().empty() && !proto::is_left_to_leader(ailment);
}

std::vector<ClosureEntry> closures_for(const Repair& repair) {
  std::vector<ClosureEntry> closures;
  if (!is_open(repair)) return closures;
  if (repair.out() == Repair::HOST) closures.push_back(closure_for(repair, Repair::HOST));
  if (!repair.gpu().empty() && repair.out() != Repair::NOTHING)
    closures.push_back(closure_for(repair, Repair::GPU));
  if (repair.out() != Repair::NOTHING) return closures;
  for (const proto::Ailment& ailment : repair.ailments()) {
    const auto has_it = [&](const ClosureEntry& closure) { return closure.gpu() == ailment.gpu(); };
    if (!bars_starts(ailment)) continue;
    auto closure = std::find_if(closures.begin(), closures.end(), has_it);
    if (closure == closures.end()) {
      closure = closures.insert(closure, closure_for(repair, Repair::GPU));
      closure->set_gpu(ailment.gpu());
      closure->set_kind(proto::HOST_CORDONED);
    }
    if (is_fatal(ailment)) closure->set_kind(proto::HOST_DRAINING);
  }
  return closures;
}

void follow(State& state, Host& host, const Repair& repair) {
  const std::string source = source_of(repair);
  const std::vector<ClosureEntry> wanted = closures_for(repair);
  std::vector<std::string> lifted;
  for (const ClosureEntry& old : host.closures.closures()) {
    const auto is_it = [&](const ClosureEntry& closure) { return closure.gpu() == old.gpu(); };
    if (old.source() == source && std::none_of(wanted.begin(), wanted.end(), is_it))
      lifted.push_back(old.gpu());
  }
  for (const ClosureEntry& closure : wanted) {
    const ClosureEntry* old = find_closure(host, closure.gpu(), source);
    if (old == nullptr || old->kind() != closure.kind() || old->cuts_windows() != closure.cuts_windows() ||
        old->reason() != closure.reason())
      close_target(state, host, closure);
  }
  for (const std::string& gpu : lifted) open_target(state, host, gpu, source);
}

template <class Predicate>
bool has_entry(const Host& host, Predicate predicate) {
  return std::any_of(host.repairs.entries().begin(), host.repairs.entries().end(), predicate);
}

void list_if_open(State& state, const Host& host) {
  if (host.repairs.has_order() || has_entry(host, is_open)) {
    state.repairing.insert(host.info.name());
  } else {
    state.repairing.erase(host.info.name());
  }
}

}  // namespace

Result<> load_repairs(State& state) {
  const double soonest = (state.now + kTimeToConnect).count();
  for (auto& [name, record] : state.ledger.records<proto::HostRepairs>(kRepairs)) {
    TRY(check_version(record.version()));
    const auto host = state.hosts.find(name);
    if (host == state.hosts.end()) continue;
    record.set_order_deadline_at(std::max(record.order_deadline_at(), soonest));
    for (Repair& repair : *record.mutable_entries())
      repair.set_deadline_at(std::max(repair.deadline_at(), soonest));
    host->second.repairs = std::move(record);
    list_if_open(state, host->second);
  }
  for (auto& [key, record] : state.ledger.records<proto::RollingDrain>(kRolling)) {
    TRY(check_version(record.version()));
    state.rolling = std::move(record);
  }
  for (const auto& [key, outcome] : state.ledger.records<proto::RepairOutcome>(kOutcomes)) {
    if (outcome.began() < state.wall - kOutcomesLastS) state.ledger.drop_record(kOutcomes, key);
  }
  return {};
}

void save_repairs(State& state, Host& host) {
  host.repairs.set_version(kVersion);
  state.ledger.put_record(kRepairs, host.info.name(), host.repairs);
  for (const Repair& repair : host.repairs.entries()) follow(state, host, repair);
  list_if_open(state, host);
  tell_host(state, host);
  state.next_repair_turn = state.now;
}

void save_rolling(State& state) {
  state.rolling.set_version(kVersion);
  state.ledger.put_record(kRolling, "latest", state.rolling);
  state.next_repair_turn = state.now;
}

void drop_repairs(State& state, const Host& host) {
  state.ledger.drop_record(kRepairs, host.info.name());
  state.repairing.erase(host.info.name());
  state.next_repair_turn = state.now;
}

Repair& repair_of(Host& host, const std::string& gpu) {
  for (Repair& repair : *host.repairs.mutable_entries()) {
    if (repair.rolling() == 0 && repair.gpu() == gpu) return repair;
  }
  Repair& repair = *host.repairs.add_entries();
  repair.set_gpu(gpu);
  return repair;
}

Repair& rolling_entry(const State& state, Host& host) {
  for (Repair& repair : *host.repairs.mutable_entries()) {
    if (repair.rolling() != 0) return repair;
  }
  Repair& repair = *host.repairs.add_entries();
  repair.set_rolling(state.rolling.number());
  return repair;
}

void note(const State& state, const Host& host, Repair& repair, const std::string& what) {
  log::info("{}: {}", name_of(host, repair), what);
  if (repair.history_size() >= kMostEvents) repair.mutable_history()->DeleteSubrange(0, 1);
  proto::RepairEvent& event = *repair.add_history();
  event.set_at(state.wall);
  event.set_what(what.substr(0, kLongestText));
}

void enter(const State& state, const Host& host, Repair& repair, Repair::Stage stage,
           const std::string& what) {
  repair.set_stage(stage);
  repair.set_since(state.wall);
  if (!what.empty()) note(state, host, repair, what);
}

bool is_fatal(const proto::Ailment& ailment) {
  return ailment.action() == proto::Ailment::EVICT && bars_starts(ailment);
}

bool has_hook(const Host& host, std::string_view hook) { return contains(host.info.hooks(), hook); }

bool is_ailing(const Host& host) {
  return has_entry(host, [](const Repair& repair) { return repair.rolling() == 0 && is_open(repair); });
}

bool is_repairing(const Host& host) {
  return has_entry(host,
                   [](const Repair& repair) { return is_open(repair) && repair.out() != Repair::NOTHING; });
}

bool awaits_rolling(const Host& host) {
  return has_entry(
      host, [](const Repair& repair) { return repair.rolling() != 0 && repair.stage() == Repair::QUEUED; });
}

bool is_repair_closure(const ClosureEntry& closure) { return closure.source().starts_with(kSourcePrefix); }

ClosureEntry closure_for(const Repair& repair, Repair::Extent extent) {
  ClosureEntry closure;
  closure.set_source(source_of(repair));
  closure.set_kind(proto::HOST_DRAINING);
  closure.set_by(repair.rolling() != 0 ? "a rolling drain" : "the repair loop");
  closure.set_reason(cause_of(repair));
  if (repair.stage() == Repair::NEEDS_PERSON)
    closure.set_reason(fmt::format("{}; it needs a person: {}", closure.reason(), repair.failure()));
  if (extent == Repair::GPU) closure.set_gpu(repair.gpu());
  closure.set_gpu_index(repair.gpu_index());
  const auto evicts = [](const proto::Ailment& ailment) { return ailment.action() == proto::Ailment::EVICT; };
  // Jobs on the sound GPUs of a host that is to be rebooted keep their windows.
  const bool is_at_fault = extent == Repair::GPU || repair.gpu().empty();
  closure.set_cuts_windows(
      repair.cuts_windows() ||
      (is_at_fault && std::any_of(repair.ailments().begin(), repair.ailments().end(), evicts)));
  return closure;
}

std::string cause_of(const Repair& repair) {
  std::vector<std::string> causes;
  for (const proto::Ailment& ailment : repair.ailments()) {
    if (causes.size() == kCausesNamed) break;
    causes.push_back(ailment.detail().empty() ? ailment.source()
                                              : ailment.source() + ": " + ailment.detail());
  }
  return causes.empty() ? repair.reason() : join(causes, "; ").substr(0, kLongestText);
}

std::string name_of(const Host& host, const Repair& repair) {
  return target_name(host, closure_for(repair, Repair::GPU));
}

void record_outcome(State& state, const Host& host, const Repair& repair) {
  if (repair.rolling() != 0) return;
  proto::RepairOutcome outcome;
  outcome.set_began(repair.began());
  outcome.set_needed_person(repair.needed_person());
  const std::string key = fmt::format("{:.6f} {} {}", repair.began(), host.info.name(), repair.gpu());
  state.ledger.put_record(kOutcomes, key, outcome);
}

RepairCounts count_repairs(State& state, double since, double until) {
  // Keys begin with the time, so they are in its order wherever it has ten digits.
  const std::string first = since >= 1e9 && since < 1e10 ? fmt::format("{:.0f}", std::floor(since)) : "0";
  const auto outcomes = state.ledger.records_in<proto::RepairOutcome>(
      kOutcomes, {.from = first, .to = ":", .limit = INT64_MAX});
  RepairCounts counts;
  for (const proto::RepairOutcome& outcome : outcomes) {
    if (outcome.began() < since || outcome.began() >= until) continue;
    ++counts.repairs;
    counts.by_person += outcome.needed_person() ? 1 : 0;
  }
  return counts;
}

}  // namespace gpurota::leader
