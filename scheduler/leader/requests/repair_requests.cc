// Looking at repairs, and operators' orders about them: roll, retry, clear and stop.
#include <algorithm>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "proto/names.h"
#include "scheduler/leader/hosts/closures.h"
#include "scheduler/leader/hosts/repair_limit.h"
#include "scheduler/leader/hosts/repairs.h"
#include "scheduler/leader/hosts/rolling.h"
#include "scheduler/leader/hosts/roster.h"
#include "scheduler/leader/requests/requests.h"

namespace gpurota::leader {
namespace {

using proto::RepairCommand;

struct Entry {
  Host* host;
  Repair* repair;
};

std::string stage_word(const Repair& repair) {
  switch (repair.stage()) {
    case Repair::QUEUED:
      return "queued";
    case Repair::DRAINING:
      return "draining";
    case Repair::HOOK:
      return "hook";
    case Repair::BURN_IN:
      return "burn-in";
    case Repair::NEEDS_PERSON:
      return "needs-person";
    case Repair::CLEARING:
      return "clearing";
    case Repair::SKIPPED:
      return "skipped";
    default:
      return repair.rolling() != 0 ? "done" : "in-service";
  }
}

std::string standing_of(const State& state, const Host& host, const Repair& repair) {
  std::string away = host.connection == 0 ? "the host is unreachable" : "";
  switch (repair.stage()) {
    case Repair::QUEUED:
      return repair.rolling() != 0 ? why_passed_over(host) : "it waits for room under `repair_limit`";
    case Repair::DRAINING:
      return what_is_in_the_way(state, host, repair);
    case Repair::HOOK:
      return fmt::format("the {} hook runs{}", repair.hook(), away.empty() ? "" : ", and " + away);
    case Repair::BURN_IN:
    case Repair::CLEARING:
      return away;
    case Repair::NEEDS_PERSON:
      return repair.failure();
    default:
      return "";
  }
}

uint32_t gpu_index(const Host& host, const Repair& repair) {
  return index_of(host, closure_for(repair, Repair::GPU));
}

void add_views(const State& state, const std::vector<Entry>& entries, proto::RepairList& list) {
  size_t bytes = 0;
  for (const auto& [host, repair] : entries) {
    proto::RepairView& view = *list.add_targets();
    view.mutable_target()->set_host(host->info.name());
    if (!repair->gpu().empty()) view.mutable_target()->set_gpu(gpu_index(*host, *repair));
    view.set_stage(stage_word(*repair));
    view.set_since(repair->since());
    view.set_rolling(repair->rolling() != 0);
    if (bytes > kPageBytes) continue;
    const std::string standing = standing_of(state, *host, *repair);
    view.set_reason(cause_of(*repair) + (standing.empty() ? "" : "; " + standing));
    if (bytes < kPageBytes / 2) *view.mutable_history() = repair->history();
    bytes += view.ByteSizeLong();
  }
  if (bytes >= kPageBytes / 2)
    list.add_notes("some details are left out of so long a list; name fewer hosts");
}

/// A host stands for its GPUs too.
void add_entries(Host& host, const proto::Target& named, std::vector<Entry>& entries) {
  for (Repair& repair : *host.repairs.mutable_entries()) {
    if (!named.has_gpu() || (!repair.gpu().empty() && gpu_index(host, repair) == named.gpu()))
      entries.push_back({&host, &repair});
  }
}

Result<std::vector<Entry>> entries_named(State& state, const RepairCommand& command) {
  std::vector<Entry> entries;
  for (const proto::Target& named : command.targets())
    add_entries(*TRY(find_host(state, named.host())), named, entries);
  std::set<const Repair*> seen;
  std::erase_if(entries, [&](const Entry& entry) { return !seen.insert(entry.repair).second; });
  return entries;
}

/// Of earlier rolling drains, only the hosts that are still out.
std::vector<Entry> all_entries(State& state) {
  std::vector<Entry> entries;
  for (auto& [name, host] : state.hosts) add_entries(host, {}, entries);
  std::erase_if(entries, [&](const Entry& entry) {
    const uint64_t number = entry.repair->rolling();
    return number != 0 && number != state.rolling.number() && !is_open(*entry.repair);
  });
  return entries;
}

Result<proto::RepairList> look(State& state, const RepairCommand& command) {
  proto::RepairList list;
  const auto entries = command.targets().empty() ? all_entries(state) : TRY(entries_named(state, command));
  add_views(state, entries, list);
  const auto any = [&](bool rolling, Repair::Stage stage) {
    return std::any_of(entries.begin(), entries.end(), [&](const Entry& entry) {
      return (entry.repair->rolling() != 0) == rolling && entry.repair->stage() == stage;
    });
  };
  if (any(false, Repair::QUEUED)) {
    const RepairLimit limit(state);
    list.add_notes(
        fmt::format("GPUs out for repair: {}, with a limit of {}. If many hosts fail one check, suspect the "
                    "check; `gpurota repairs retry` takes a target past the limit",
                    limit.out(), limit.most()));
  }
  if (!state.rolling.stopped().empty() && (any(true, Repair::SKIPPED) || any(true, Repair::NEEDS_PERSON))) {
    list.add_notes(
        fmt::format("the rolling drain has stopped: {}; the same `drain --rolling` takes it up again",
                    state.rolling.stopped()));
  }
  return list;
}

Result<proto::RepairList> roll(State& state, const RepairCommand& command, const std::string& by) {
  if (command.hook().empty()) return fail("a rolling drain needs the name of a hook");
  std::vector<Host*> hosts;
  std::set<const Host*> seen;
  for (const proto::Target& named : command.targets()) {
    if (named.has_gpu())
      return fail("a rolling drain takes whole hosts, and {}:{} is a GPU", named.host(), named.gpu());
    Host* host = TRY(find_host(state, named.host()));
    if (seen.insert(host).second) hosts.push_back(host);
  }
  proto::RepairList list;
  for (std::string& remark : TRY(start_rolling(state, hosts, command, by))) list.add_notes(std::move(remark));
  std::vector<Entry> entries;
  for (Host* host : hosts) {
    if (!command.dry_run()) {
      entries.push_back({host, &rolling_entry(state, *host)});
      continue;
    }
    proto::RepairView& view = *list.add_targets();
    view.mutable_target()->set_host(host->info.name());
    view.set_stage("queued");
    view.set_reason(why_passed_over(*host));
    view.set_rolling(true);
  }
  add_views(state, entries, list);
  return list;
}

bool can_take(RepairCommand::Action action, const Repair& repair) {
  if (repair.stage() == Repair::NEEDS_PERSON) return true;
  if (repair.rolling() != 0) return false;
  return repair.stage() == Repair::QUEUED ||
         (action == RepairCommand::CLEAR &&
          (repair.stage() == Repair::DRAINING || repair.stage() == Repair::CLEARING));
}

Result<proto::RepairList> retry_or_clear(State& state, const RepairCommand& command, const std::string& by) {
  const bool clears = command.action() == RepairCommand::CLEAR;
  std::vector<Entry> entries = TRY(entries_named(state, command));
  proto::RepairList list;
  std::erase_if(entries, [&](const Entry& entry) {
    if (can_take(command.action(), *entry.repair)) return false;
    if (is_open(*entry.repair)) {
      list.add_notes(fmt::format("{} is at the stage {}, which must end first",
                                 name_of(*entry.host, *entry.repair), stage_word(*entry.repair)));
    }
    return true;
  });
  if (entries.empty()) {
    return fail("there is nothing to {}: {}", clears ? "clear" : "retry",
                list.notes().empty()
                    ? "no such target is under repair; `gpurota repairs` lists those that are"
                    : list.notes(0));
  }
  const std::string why = command.reason().empty() ? "" : " (" + command.reason() + ")";
  for (const auto& [host, repair] : entries) {
    if (command.dry_run()) break;
    if (clears) {
      clear_repair(state, *host, *repair, fmt::format("{} has cleared it{}", by, why));
    } else {
      retry_repair(state, *host, *repair, fmt::format("{} has it tried now{}", by, why));
    }
    save_repairs(state, *host);
  }
  tend_repairs(state);
  add_views(state, entries, list);
  return list;
}

Result<proto::RepairList> stop(State& state, const RepairCommand& command, const std::string& by) {
  if (!is_rolling(state)) return fail("no rolling drain is under way");
  const std::string why = command.reason().empty() ? "" : " (" + command.reason() + ")";
  if (!command.dry_run()) stop_rolling(state, fmt::format("{} called it off{}", by, why));
  std::vector<Entry> entries = all_entries(state);
  std::erase_if(entries, [](const Entry& entry) { return entry.repair->rolling() == 0; });
  proto::RepairList list;
  add_views(state, entries, list);
  return list;
}

Result<proto::RepairList> carry_out(State& state, const RepairCommand& command, const std::string& by) {
  if (command.action() == RepairCommand::LOOK) return look(state, command);
  if (command.action() == RepairCommand::STOP_ROLLING) return stop(state, command, by);
  if (command.targets().empty()) return fail("no host was named");
  return command.action() == RepairCommand::ROLL ? roll(state, command, by)
                                                 : retry_or_clear(state, command, by);
}

}  // namespace

Result<> order_repairs(State& state, Ticket ticket, const proto::User& caller, const RepairCommand& command) {
  if (!RepairCommand::Action_IsValid(command.action()))
    return fail("the leader does not know this order; upgrade it");
  if (command.action() != RepairCommand::LOOK && !caller.is_operator())
    return fail("only an operator may direct repairs and rolling drains, and {} is not one",
                user_name(caller));
  if (command.targets_size() > kMostTargets) return fail("name at most {} hosts or GPUs", kMostTargets);
  if (command.reason().size() > kLongestOrderReason)
    return fail("a reason is at most {} bytes long", kLongestOrderReason);
  proto::RepairList list = TRY(carry_out(state, command, user_name(caller)));
  *state.answer(ticket).mutable_repairs() = std::move(list);
  return {};
}

}  // namespace gpurota::leader
