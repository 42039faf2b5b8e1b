#include "scheduler/leader/hosts/rolling.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/spelling.h"
#include "base/text.h"
#include "scheduler/leader/hosts/closures.h"
#include "scheduler/leader/hosts/repairs.h"
#include "scheduler/leader/hosts/stranding.h"

namespace gpurota::leader {
namespace {

/// Calls `visit` for each host of the latest rolling drain that has not been removed, with its entry.
template <class AnyState, class Visit>
void each_member(AnyState& state, Visit visit) {
  for (const std::string& name : state.rolling.hosts()) {
    const auto host = state.hosts.find(name);
    if (host == state.hosts.end()) continue;
    const auto& entries = host->second.repairs.entries();
    const auto entry = std::find_if(entries.begin(), entries.end(), [&](const Repair& repair) {
      return repair.rolling() == state.rolling.number();
    });
    if (entry != entries.end()) visit(host->second, entry->stage());
  }
}

bool is_under_way(Repair::Stage stage) { return stage >= Repair::DRAINING && stage <= Repair::BURN_IN; }

bool repeats_latest(const State& state, const std::vector<Host*>& hosts, const std::string& hook) {
  std::set<const Host*> members;
  bool complete = true;
  each_member(state, [&](const Host& host, Repair::Stage stage) {
    members.insert(&host);
    complete = complete && stage == Repair::IN_SERVICE;
  });
  return !complete && hook == state.rolling.hook() &&
         members == std::set<const Host*>(hosts.begin(), hosts.end());
}

Result<> check_hosts(const std::vector<Host*>& hosts, const std::string& hook) {
  for (const Host* host : hosts) {
    const std::string& name = host->info.name();
    if (host->info.observing()) return fail("{} only observes, and runs no hooks", name);
    if (!has_hook(*host, hook)) {
      return fail("{} has no hook {}; it has {}. Hooks are set in each agent's configuration", name,
                  in_quotes(hook), host->info.hooks().empty() ? "none" : join(host->info.hooks(), ", "));
    }
    for (const Repair& repair : host->repairs.entries()) {
      if (repair.rolling() != 0 && is_with_agent(repair) && repair.hook() != hook)
        return fail("{} is still running the {} hook; wait for that to end", name, repair.hook());
    }
  }
  return {};
}

void enlist(State& state, Host& host, const proto::RepairCommand& command, const std::string& by) {
  Repair& entry = rolling_entry(state, host);
  entry.set_rolling(state.rolling.number());
  entry.set_hook(command.hook());
  entry.set_cuts_windows(command.cuts_windows());
  entry.set_reason(command.reason().empty() ? fmt::format("the {} hook, for {}", command.hook(), by)
                                            : command.reason());
  entry.clear_ticket_due();
  // One that has failed stays out meanwhile.
  if (!is_under_way(entry.stage()))
    enter(state, host, entry, Repair::QUEUED,
          fmt::format("{} has queued it for the {} hook", by, command.hook()));
  save_repairs(state, host);
}

}  // namespace

Result<std::vector<std::string>> start_rolling(State& state, const std::vector<Host*>& hosts,
                                               const proto::RepairCommand& command, const std::string& by) {
  TRY(check_hosts(hosts, command.hook()));
  const bool goes_on = repeats_latest(state, hosts, command.hook());
  if (!goes_on && is_rolling(state)) {
    return fail(
        "a rolling drain through the {} hook is under way; wait for it with `gpurota repairs --watch`, or "
        "call "
        "it off with `gpurota repairs stop`",
        state.rolling.hook());
  }
  std::vector<Host*> left = hosts;
  if (goes_on)
    std::erase_if(left,
                  [&](Host* host) { return rolling_entry(state, *host).stage() == Repair::IN_SERVICE; });
  std::vector<std::string> notes = stranded_by_upgrade(state, left);
  if (goes_on) {
    notes.push_back(fmt::format("this goes on with the last rolling drain, which has done {} of {} hosts",
                                hosts.size() - left.size(), hosts.size()));
  }
  if (command.dry_run()) return notes;

  if (!goes_on) {
    state.rolling.set_number(state.rolling.number() + 1);
    state.rolling.set_hook(command.hook());
    state.rolling.set_at_once(1);
    state.rolling.clear_hosts();
    for (const Host* host : hosts) state.rolling.add_hosts(host->info.name());
  }
  if (command.at_once() > 0) state.rolling.set_at_once(command.at_once());
  state.rolling.clear_stopped();
  save_rolling(state);
  for (Host* host : left) enlist(state, *host, command, by);
  roll_on(state);
  return notes;
}

void stop_rolling(State& state, const std::string& why) {
  if (state.rolling.stopped().empty()) state.rolling.set_stopped(why);
  save_rolling(state);
  each_member(state, [&](Host& host, Repair::Stage stage) {
    if (stage != Repair::QUEUED && stage != Repair::DRAINING) return;
    Repair& entry = rolling_entry(state, host);
    const bool has_failed = !entry.failure().empty();
    if (!has_failed) entry.clear_out();
    enter(state, host, entry, has_failed ? Repair::NEEDS_PERSON : Repair::SKIPPED,
          "the rolling drain has stopped: " + why);
    save_repairs(state, host);
  });
}

bool roll_on(State& state) {
  if (!state.rolling.stopped().empty()) return false;
  size_t under_way = 0;
  std::vector<Host*> queued;
  each_member(state, [&](Host& host, Repair::Stage stage) {
    if (stage == Repair::DRAINING && is_ailing(host)) {
      Repair& entry = rolling_entry(state, host);
      if (entry.failure().empty()) entry.clear_out();
      enter(state, host, entry, stage = Repair::QUEUED, "its repair comes first");
      save_repairs(state, host);
    }
    under_way += is_under_way(stage) ? 1 : 0;
    if (stage == Repair::QUEUED) queued.push_back(&host);
  });
  // Those that have failed before go first, so that a hook that still fails costs no further host.
  std::stable_partition(queued.begin(), queued.end(),
                        [&](Host* host) { return !rolling_entry(state, *host).failure().empty(); });
  for (Host* host : queued) {
    if (under_way >= state.rolling.at_once()) break;
    if (!why_passed_over(*host).empty()) continue;
    begin_drain(state, *host, rolling_entry(state, *host), Repair::HOST);
    save_repairs(state, *host);
    ++under_way;
  }
  return !queued.empty();
}

bool is_rolling(const State& state) {
  bool rolling = false;
  each_member(state, [&](const Host&, Repair::Stage stage) {
    rolling = rolling || stage == Repair::QUEUED || is_under_way(stage);
  });
  return rolling;
}

std::string why_passed_over(const Host& host) {
  if (is_fenced(host)) return "it is fenced";
  if (host.connection == 0) return "it is unreachable";
  return is_ailing(host) ? "its repair comes first" : "";
}

}  // namespace gpurota::leader
