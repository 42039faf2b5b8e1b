#include "scheduler/leader/records/timeline.h"

#include <algorithm>

#include "base/printable.h"
#include "base/text.h"
#include "proto/names.h"
#include "scheduler/leader/hosts/closures.h"
#include "scheduler/leader/hosts/repair_book.h"

namespace gpurota::leader {
namespace {

constexpr std::string_view kStartKind = "timeline-start";
constexpr size_t kTickDigits = 16;
/// The job and the ledger's stints have all of a longer one.
constexpr size_t kLongestText = 256;

/// A GPU that has gone from its host is still known to the closure that it caused.
std::optional<uint32_t> find_index(const Host& host, const std::string& uuid) {
  for (const proto::Gpu& gpu : host.info.gpus()) {
    if (gpu.uuid() == uuid) return gpu.index();
  }
  const proto::ClosureEntry* closure = find_closure(host, uuid);
  return closure == nullptr ? std::nullopt : std::optional(closure->gpu_index());
}

void put(State& state, const std::string& name, const proto::TimelineEntry& entry) {
  state.ledger.put_record(kTimelineKind, timeline_key(tick_of(state.now)) + " " + name, entry);
}

}  // namespace

Tick tick_of(policy::Time time) { return static_cast<Tick>(std::clamp(time.count(), 0.0, 1e12) * 1e6); }

Tick tick_of_key(std::string_view key) {
  return parse_number<Tick>(key.substr(0, kTickDigits), 16).value_or(0);
}

std::string timeline_key(Tick tick) { return fmt::format("{:0{}x}", tick, kTickDigits); }

void begin_timeline(State& state) {
  if (!state.ledger.records<proto::TimelineStart>(kStartKind).empty()) return;
  proto::TimelineStart start;
  if (state.last_job_id != 0) start.set_began_at(state.now.count());
  state.ledger.put_record(kStartKind, "", start);
}

policy::Time timeline_start(State& state) {
  const auto starts = state.ledger.records<proto::TimelineStart>(kStartKind);
  return std::max(state.now - kTimelineKept, Seconds(starts.empty() ? 0 : starts.front().second.began_at()));
}

void prune_timeline(State& state) {
  // Looking first spares an idle leader the write.
  const std::string end = timeline_key(tick_of(state.now - kTimelineKept));
  const auto old = state.ledger.records_in<proto::TimelineEntry>(
      kTimelineKind, {.from = timeline_key(0), .to = end, .limit = 1});
  if (!old.empty()) state.ledger.drop_records_before(kTimelineKind, end);
}

proto::TimelineStint timeline_stint(const Job& job, const Host& host, const proto::Stint& stint) {
  proto::TimelineStint part;
  part.set_job(job.id());
  part.set_name(cut_short(job.spec().name(), kLongestText));
  part.set_user(user_name(job.spec().owner()));
  part.set_account(job.spec().account());
  part.set_job_class(job.spec().job_class());
  for (const std::string& uuid : gpus_on(job, host)) {
    if (const auto index = find_index(host, uuid)) part.add_gpus(*index);
  }
  proto::Stint& kept = *part.mutable_stint();
  kept.set_incarnation(stint.incarnation());
  kept.set_acquired(stint.acquired());
  kept.set_began(stint.began());
  kept.set_stopped(stint.stopped());
  kept.set_released(stint.released());
  kept.set_ended_by(stint.ended_by());
  kept.set_reason(cut_short(stint.reason(), kLongestText));
  kept.set_window_s(stint.window_s());
  kept.set_window_cut_s(stint.window_cut_s());
  kept.set_weight(stint.weight());
  return part;
}

proto::TimelineClosure timeline_closure(const Host& host, const proto::ClosureEntry& closure) {
  proto::TimelineClosure shown;
  if (!closure.gpu().empty()) shown.set_gpu(index_of(host, closure));
  shown.set_state(is_repair_closure(closure) ? proto::HOST_REPAIRING : closure.kind());
  shown.set_reason(cut_short(closure.reason(), kLongestText));
  shown.set_by(closure.by());
  shown.set_since(closure.since());
  return shown;
}

void add_stint_to_timeline(State& state, const Job& job, const proto::Stint& stint) {
  for (const std::string& name : job.members().empty() ? std::vector{job.host()} : hosts_of(job)) {
    const auto host = state.hosts.find(name);
    if (host == state.hosts.end()) continue;
    proto::TimelineEntry entry;
    entry.set_host(name);
    *entry.mutable_stint() = timeline_stint(job, host->second, stint);
    if (stint.released() == 0)
      entry.mutable_stint()->mutable_stint()->set_released(stint.acquired() + stint.held_s());
    put(state, fmt::format("stint {} {} {}", job.id(), stint.incarnation(), name), entry);
  }
}

void add_store_to_timeline(State& state, const Job& job) {
  proto::TimelineEntry entry;
  entry.mutable_store()->set_job(job.id());
  entry.mutable_store()->set_incarnation(job.last_stint().incarnation());
  put(state, fmt::format("store {} {}", job.id(), job.last_stint().incarnation()), entry);
}

void add_closure_to_timeline(State& state, const Host& host, const proto::ClosureEntry& closure) {
  proto::TimelineEntry entry;
  entry.set_host(host.info.name());
  *entry.mutable_closure() = timeline_closure(host, closure);
  entry.mutable_closure()->set_until(state.wall);
  put(state, fmt::format("closure {}", closure.generation()), entry);
}

}  // namespace gpurota::leader
