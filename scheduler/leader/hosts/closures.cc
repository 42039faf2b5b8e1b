#include "scheduler/leader/hosts/closures.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "scheduler/leader/hosts/repair_book.h"
#include "scheduler/leader/jobs/agent_reports.h"
#include "scheduler/leader/planning/policy_updates.h"
#include "scheduler/leader/records/timeline.h"

namespace gpurota::leader {
namespace {

constexpr std::string_view kRecordKind = "closures";

auto position_of(Host& host, std::string_view gpu, std::string_view source) {
  auto& closures = *host.closures.mutable_closures();
  return std::find_if(closures.begin(), closures.end(), [&](const proto::ClosureEntry& closure) {
    return closure.gpu() == gpu && closure.source() == source;
  });
}

void save(State& state, const Host& host) {
  state.ledger.put_record(kRecordKind, host.info.name(), host.closures);
  tell_host(state, host);
  state.next_drain_look = state.now;
}

}  // namespace

void load_closures(State& state) {
  for (auto& [name, record] : state.ledger.records<proto::HostClosures>(kRecordKind)) {
    state.last_generation = std::max(state.last_generation, record.last_generation());
    if (const auto host = state.hosts.find(name); host != state.hosts.end())
      host->second.closures = std::move(record);
  }
}

void close_target(State& state, Host& host, proto::ClosureEntry closure) {
  log::info("{}", describe_closure(host, closure));
  const auto old = position_of(host, closure.gpu(), closure.source());
  const bool is_new = old == host.closures.mutable_closures()->end();
  const bool goes_on = !is_new && old->kind() == closure.kind();
  if (!is_new && !goes_on) add_closure_to_timeline(state, host, *old);
  closure.set_since(goes_on ? old->since() : state.wall);
  closure.set_generation(goes_on ? old->generation() : ++state.last_generation);
  if (goes_on && closure.reason().empty()) closure.set_reason(old->reason());
  (is_new ? *host.closures.add_closures() : *old) = std::move(closure);
  host.closures.set_last_generation(state.last_generation);
  for (const JobId id : host.jobs) state.jobs.at(id).clear_leave_retry_at();
  save(state, host);
}

bool open_target(State& state, Host& host, std::string_view gpu, std::string_view source) {
  const auto closure = position_of(host, gpu, source);
  if (closure == host.closures.mutable_closures()->end()) return false;
  log::info("lifted: {}", describe_closure(host, *closure));
  add_closure_to_timeline(state, host, *closure);
  host.closures.mutable_closures()->erase(closure);
  save(state, host);
  return true;
}

void fence_host(State& state, Host& host, const std::string& by, const std::string& reason) {
  proto::ClosureEntry closure;
  closure.set_source(std::string(kByFencing));
  closure.set_kind(proto::HOST_FENCED);
  closure.set_by(by);
  closure.set_reason(reason);
  const std::string cause = describe_closure(host, closure);
  close_target(state, host, std::move(closure));
  write_off_jobs(state, host, cause);
}

const proto::ClosureEntry* find_closure(const Host& host, std::string_view gpu, std::string_view source) {
  for (const proto::ClosureEntry& closure : host.closures.closures()) {
    if (closure.gpu() == gpu && (source.empty() || closure.source() == source)) return &closure;
  }
  return nullptr;
}

uint32_t index_of(const Host& host, const proto::ClosureEntry& closure) {
  for (const proto::Gpu& gpu : host.info.gpus()) {
    if (gpu.uuid() == closure.gpu()) return gpu.index();
  }
  return closure.gpu_index();
}

std::string target_name(const Host& host, const proto::ClosureEntry& closure) {
  if (closure.gpu().empty()) return host.info.name();
  return fmt::format("{}:{}", host.info.name(), index_of(host, closure));
}

std::string describe_closure(const Host& host, const proto::ClosureEntry& closure) {
  const char* done = closure.kind() == proto::HOST_FENCED     ? "fenced"
                     : is_repair_closure(closure)             ? "taken out"
                     : closure.kind() == proto::HOST_DRAINING ? "drained"
                                                              : "cordoned";
  return fmt::format("{} was {} by {}{}", target_name(host, closure), done, closure.by(),
                     closure.reason().empty() ? "" : " (" + closure.reason() + ")");
}

}  // namespace gpurota::leader
