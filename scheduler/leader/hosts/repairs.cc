#include "scheduler/leader/hosts/repairs.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "base/log.h"
#include "base/ranges.h"
#include "scheduler/leader/hosts/drains.h"
#include "scheduler/leader/hosts/repair_limit.h"
#include "scheduler/leader/hosts/rolling.h"

namespace gpurota::leader {
namespace {

using proto::Ailment;
using proto::RepairOrder;
using proto::RepairReport;

/// The settings and the hosts may change while something waits for its turn.
constexpr Seconds kTurnEvery{2};
constexpr int kMostAilments = 32;
// Room for the 600 bytes of output that an agent quotes, and for the path of the log after them.
constexpr size_t kLongestDetail = 900;

template <class Items, class Predicate>
void erase_where(Items& items, Predicate predicate) {
  items.erase(std::remove_if(items.begin(), items.end(), predicate), items.end());
}

bool stands(const Host& host, const Ailment& ailment) {
  return std::any_of(host.status.ailments().begin(), host.status.ailments().end(),
                     [&](const Ailment& other) { return other.id() == ailment.id(); });
}

/// The mildest that the host has and that may help, after `failed` has not. Empty if there is none.
std::string next_hook(const Host& host, const Repair& repair, std::string_view failed = {}) {
  for (const Ailment& ailment : repair.ailments()) {
    const std::string& remedy = ailment.remedy();
    const bool is_named = remedy != kResetHook && remedy != kTicketHook && has_hook(host, remedy);
    if (failed.empty() && is_named) return remedy;
  }
  const auto wants_reboot = [](const Ailment& ailment) { return ailment.remedy() == kRebootHook; };
  const bool may_reset =
      failed.empty() && std::none_of(repair.ailments().begin(), repair.ailments().end(), wants_reboot);
  if (may_reset && has_hook(host, kResetHook)) return std::string(kResetHook);
  return failed != kRebootHook && has_hook(host, kRebootHook) ? std::string(kRebootHook) : "";
}

Repair::Extent extent_needed(const Repair& repair) {
  return repair.gpu().empty() || repair.hook() == kRebootHook ? Repair::HOST : Repair::GPU;
}

void leave_to_person(State& state, Host& host, Repair& repair, const std::string& why) {
  repair.set_failure(why);
  repair.set_needed_person(true);
  repair.set_ticket_due(has_hook(host, kTicketHook));
  enter(state, host, repair, Repair::NEEDS_PERSON, "it needs a person: " + why);
  log::error("{} stays out of service; see `gpurota repairs {}`", name_of(host, repair), host.info.name());
  record_outcome(state, host, repair);
  if (repair.rolling() == state.rolling.number() && repair.rolling() != 0)
    stop_rolling(state, fmt::format("{} failed: {}", host.info.name(), why));
}

/// With no hook it still waits for its turn, since it then stays out for a person.
void queue(State& state, Host& host, Repair& repair, const std::string& hook, const std::string& if_none) {
  repair.set_hook(hook);
  repair.set_failure(hook.empty() ? if_none : "");
  if (!repair.gpu().empty() && repair.out() == Repair::HOST && hook != kRebootHook)
    repair.set_out(Repair::GPU);
  enter(state, host, repair, Repair::QUEUED, "");
}

void queue_first_hook(State& state, Host& host, Repair& repair) {
  const RepairSettings& settings = state.repair_settings;
  erase_where(*repair.mutable_passed_at(),
              [&](double at) { return Seconds(at) + settings.memory < state.now; });
  if (std::cmp_greater_equal(repair.passed_at_size(), settings.repeats)) {
    return queue(state, host, repair, "",
                 fmt::format("it keeps failing, with {} repairs in the last {}", repair.passed_at_size(),
                             format_duration(settings.memory)));
  }
  const auto wants_ticket = [](const Ailment& ailment) { return ailment.remedy() == kTicketHook; };
  if (std::all_of(repair.ailments().begin(), repair.ailments().end(), wants_ticket))
    return queue(state, host, repair, "", "its remedy is a ticket");
  queue(state, host, repair, next_hook(host, repair),
        has_hook(host, kResetHook) ? "the host has no reboot hook" : "the host has no reset or reboot hook");
}

void return_to_service(State& state, Host& host, Repair& repair, const std::string& how) {
  record_outcome(state, host, repair);
  repair.clear_out();
  repair.clear_failure();
  repair.clear_ticket_due();
  enter(state, host, repair, Repair::IN_SERVICE, how);
}

/// Whether it was news.
bool take_ailment(State& state, Host& host, Ailment ailment) {
  Repair& repair = repair_of(host, ailment.whole_host() ? "" : ailment.gpu());
  auto& known = *repair.mutable_ailments();
  const auto is_it = [&](const Ailment& old) {
    return old.id() == ailment.id() && old.action() >= ailment.action();
  };
  if (std::any_of(known.begin(), known.end(), is_it)) return false;
  if (known.size() >= kMostAilments)
    erase_where(known, [&](const Ailment& old) { return !stands(host, old) && !is_fatal(old); });
  ailment.set_detail(ailment.detail().substr(0, kLongestDetail));
  *known.Add() = ailment;
  for (const proto::Gpu& gpu : host.info.gpus()) {
    if (gpu.uuid() == repair.gpu()) repair.set_gpu_index(gpu.index());
  }
  repair.set_reason(cause_of(repair));
  note(state, host, repair, fmt::format("{}: {}", ailment.source(), ailment.detail()));
  const bool is_new = !is_open(repair);
  if (is_new) {
    repair.set_began(state.wall);
    repair.clear_needed_person();
  }
  const bool outgrows_reset =
      repair.stage() <= Repair::DRAINING && repair.hook() == kResetHook && ailment.remedy() == kRebootHook;
  if (is_new || outgrows_reset) queue_first_hook(state, host, repair);
  return true;
}

bool take_ailments(State& state, Host& host) {
  bool changed = false;
  for (const Ailment& ailment : host.status.ailments()) {
    if (ailment.action() != Ailment::NOTE && take_ailment(state, host, ailment)) changed = true;
  }
  for (Repair& repair : *host.repairs.mutable_entries()) {
    if (repair.rolling() != 0 || repair.stage() != Repair::QUEUED || repair.out() != Repair::NOTHING)
      continue;
    const auto has_passed = [&](const Ailment& ailment) {
      return (ailment.source().starts_with("check:") || ailment.source() == "throttling") &&
             !stands(host, ailment);
    };
    if (!std::all_of(repair.ailments().begin(), repair.ailments().end(), has_passed)) continue;
    repair.clear_ailments();
    enter(state, host, repair, Repair::IN_SERVICE, "that has passed, and it never left service");
    changed = true;
  }
  return changed;
}

bool is_cured_by(const RepairOrder& order, const Ailment& ailment) {
  return contains(order.cures(), ailment.id());
}

void pass(State& state, Host& host, Repair& repair, const RepairOrder& order) {
  const bool was_cleared = repair.stage() == Repair::CLEARING;
  if (repair.rolling() != 0 && !was_cleared) {
    for (const Repair& other : host.repairs.entries()) {
      if (other.rolling() == 0 && is_open(other) && other.began() >= repair.began())
        return leave_to_person(state, host, repair, "it fell ill after the hook: " + cause_of(other));
    }
  }
  erase_where(*repair.mutable_ailments(),
              [&](const Ailment& ailment) { return is_cured_by(order, ailment); });
  if (!was_cleared && repair.rolling() == 0) repair.add_passed_at(state.now.count());
  if (repair.ailments().empty()) {
    return return_to_service(state, host, repair,
                             was_cleared ? "back in service" : "the burn-in passed; back in service");
  }
  note(state, host, repair, "something new has gone wrong meanwhile, so the repair starts again");
  queue_first_hook(state, host, repair);
}

void escalate(State& state, Host& host, Repair& repair, const RepairOrder& order, const std::string& why) {
  if (repair.rolling() != 0 || repair.stage() == Repair::CLEARING)
    return leave_to_person(state, host, repair, why);
  note(state, host, repair, why);
  queue(state, host, repair, next_hook(host, repair, order.hook()),
        order.hook() == kRebootHook ? why : why + ", and the host has no reboot hook");
}

bool is_ticket(const RepairOrder& order) { return !order.hook().empty() && !order.burn_in(); }

/// The entries that wait for the host's order: its own, and those that share its reboot.
std::vector<Repair*> waiting_for_order(Host& host) {
  std::vector<Repair*> waiting;
  for (int i = 0; i < host.repairs.entries_size(); ++i) {
    Repair& repair = *host.repairs.mutable_entries(i);
    if (is_with_agent(repair) || std::cmp_equal(i, host.repairs.order_for())) waiting.push_back(&repair);
  }
  return waiting;
}

void end_order(State& state, Host& host, const RepairReport& report) {
  const RepairOrder order = host.repairs.order();
  const std::vector<Repair*> waiting = waiting_for_order(host);
  host.repairs.clear_order();
  const bool passed = report.stage() == RepairReport::PASSED;
  const std::string detail = report.detail().empty() ? "" : ": " + report.detail().substr(0, kLongestDetail);
  const std::string step = order.hook().empty() ? "clearing it" : order.hook();
  for (Repair* repair : waiting) {
    if (is_ticket(order)) {
      note(state, host, *repair, passed ? "the ticket hook has run" : "the ticket hook failed" + detail);
    } else if (passed) {
      pass(state, host, *repair, order);
    } else {
      escalate(state, host, *repair, order, fmt::format("{} did not succeed{}", step, detail));
    }
  }
}

bool take_progress(State& state, Host& host) {
  if (!host.repairs.has_order()) return false;
  const auto& reports = host.status.repairs();
  const auto report = std::find_if(reports.begin(), reports.end(), [&](const RepairReport& candidate) {
    return candidate.id() == host.repairs.order().id();
  });
  if (report == reports.end() || report->stage() == RepairReport::HOOK) return false;
  if (report->stage() != RepairReport::BURN_IN) {
    end_order(state, host, *report);
    return true;
  }
  bool changed = false;
  for (Repair& repair : *host.repairs.mutable_entries()) {
    if (repair.stage() != Repair::HOOK) continue;
    enter(state, host, repair, Repair::BURN_IN, "burning in");
    host.repairs.set_order_deadline_at((state.now + state.repair_settings.timeout).count());
    changed = true;
  }
  return changed;
}

/// The hook may still be running, so no other follows it, and all that is out stays out.
void give_up_order(State& state, Host& host) {
  const RepairOrder order = host.repairs.order();
  const std::vector<Repair*> waiting = waiting_for_order(host);
  host.repairs.clear_order();
  const std::string time = format_duration(state.repair_settings.timeout);
  for (Repair* repair : waiting) {
    std::string step = fmt::format("the {} hook", order.hook());
    if (order.hook().empty()) step = "the order to clear it";
    if (repair->stage() == Repair::BURN_IN) step = "the burn-in";
    const std::string why = host.connection == 0
                                ? fmt::format("the host did not come back from {} within {}", step, time)
                                : fmt::format("{} did not end within {}", step, time);
    if (is_ticket(order)) {
      note(state, host, *repair, why);
    } else {
      leave_to_person(state, host, *repair, why);
    }
  }
}

void give_order(State& state, Host& host, int position, RepairOrder order) {
  // From the clock, so that it still rises after a ledger has been restored from a backup.
  uint64_t id =
      std::max<uint64_t>(host.repairs.last_order() + 1, std::llround(std::max(0.0, state.wall) * 1000));
  for (const RepairReport& report : host.status.repairs()) id = std::max(id, report.id() + 1);
  order.set_id(id);
  host.repairs.set_last_order(id);
  host.repairs.set_order_for(position);
  host.repairs.set_order_deadline_at((state.now + state.repair_settings.timeout).count());
  *state.message_to(host.connection).mutable_repair() = order;
  *host.repairs.mutable_order() = std::move(order);
}

RepairOrder start_hook(State& state, Host& host, Repair& repair) {
  RepairOrder order;
  if (extent_needed(repair) == Repair::GPU) order.set_gpu(repair.gpu());
  order.set_hook(repair.hook());
  order.set_burn_in(true);
  order.set_reason(cause_of(repair));
  const bool serves_all = repair.rolling() == 0 && repair.hook() == kRebootHook;
  for (Repair& other : *host.repairs.mutable_entries()) {
    const bool waits = other.stage() == Repair::QUEUED || other.stage() == Repair::DRAINING;
    if (&other != &repair && !(serves_all && waits && other.rolling() == 0 && !other.hook().empty()))
      continue;
    for (const Ailment& ailment : other.ailments()) order.add_cures(ailment.id());
    other.set_hook(order.hook());
    other.set_out(extent_needed(other));
    enter(state, host, other, Repair::HOOK, fmt::format("running the {} hook", order.hook()));
  }
  return order;
}

/// Whether one was given.
bool give_next_order(State& state, Host& host) {
  if (host.connection == 0 || host.repairs.has_order()) return false;
  for (int position = 0; position < host.repairs.entries_size(); ++position) {
    Repair& repair = *host.repairs.mutable_entries(position);
    RepairOrder order;
    if (repair.stage() == Repair::CLEARING) {
      for (const Ailment& ailment : repair.ailments()) {
        if (ailment.id() <= repair.cleared_up_to()) order.add_cures(ailment.id());
      }
    } else if (repair.stage() == Repair::NEEDS_PERSON && repair.ticket_due()) {
      repair.clear_ticket_due();
      order.set_gpu(repair.gpu());
      order.set_hook(std::string(kTicketHook));
      order.set_reason(closure_for(repair, repair.out()).reason());
    } else if (repair.stage() == Repair::DRAINING && what_is_in_the_way(state, host, repair).empty()) {
      if (repair.rolling() != 0) repair.set_began(state.wall);
      order = start_hook(state, host, repair);
    } else {
      continue;
    }
    give_order(state, host, position, std::move(order));
    return true;
  }
  return false;
}

/// Returns its next deadline.
policy::Time tend_host(State& state, Host& host) {
  bool changed = host.repairs.has_order() && state.now >= Seconds(host.repairs.order_deadline_at());
  if (changed) give_up_order(state, host);
  changed = give_next_order(state, host) || changed;
  if (host.repairs.has_order()) {
    if (changed) save_repairs(state, host);
    return Seconds(host.repairs.order_deadline_at());
  }
  policy::Time next = policy::kNever;
  for (Repair& repair : *host.repairs.mutable_entries()) {
    if (repair.stage() != Repair::DRAINING) continue;
    if (state.now >= Seconds(repair.deadline_at())) {
      const std::string obstacle = what_is_in_the_way(state, host, repair);
      if (!repair.gpu().empty()) repair.set_out(Repair::GPU);
      leave_to_person(state, host, repair, "it could not be emptied: " + obstacle);
      changed = true;
    }
    next = std::min(next, Seconds(repair.deadline_at()));
  }
  if (changed) save_repairs(state, host);
  return std::max(next, state.now);
}

/// The oldest first. Returns whether any still waits.
bool admit_queued(State& state) {
  std::vector<std::pair<Host*, Repair*>> queued;
  for (const std::string& name : state.repairing) {
    Host& host = state.hosts.at(name);
    for (Repair& repair : *host.repairs.mutable_entries()) {
      if (repair.stage() == Repair::QUEUED && repair.rolling() == 0) queued.emplace_back(&host, &repair);
    }
  }
  if (queued.empty()) return false;
  std::stable_sort(queued.begin(), queued.end(),
                   [](const auto& a, const auto& b) { return a.second->began() < b.second->began(); });
  RepairLimit limit(state);
  bool waits = false;
  for (const auto& [host, repair] : queued) {
    const Repair::Extent extent = std::max(extent_needed(*repair), repair->out());
    if (!limit.admit(*host, *repair, extent)) {
      waits = true;
      continue;
    }
    repair->set_out(extent);
    if (repair->hook().empty()) {
      leave_to_person(state, *host, *repair, std::string(repair->failure()));
    } else {
      begin_drain(state, *host, *repair, extent);
    }
    save_repairs(state, *host);
  }
  return waits;
}

}  // namespace

void take_health(State& state, Host& host) {
  if (host.info.observing()) return;
  // What fell ill during an order must be known before that order's end is.
  bool changed = take_ailments(state, host);
  if (take_progress(state, host)) changed = true;
  if (changed) save_repairs(state, host);
}

void greet_health(State& state, Host& host) {
  take_health(state, host);
  if (host.repairs.has_order()) *state.message_to(host.connection).mutable_repair() = host.repairs.order();
  state.next_repair_turn = state.now;
}

policy::Time tend_repairs(State& state) {
  if (state.now >= state.next_repair_turn) {
    const bool repairs_wait = admit_queued(state);
    const bool hosts_wait = roll_on(state);
    state.next_repair_turn = repairs_wait || hosts_wait ? state.now + kTurnEvery : policy::kNever;
  }
  policy::Time next = policy::kNever;
  for (const std::string& name : std::vector(state.repairing.begin(), state.repairing.end()))
    next = std::min(next, tend_host(state, state.hosts.at(name)));
  return std::min(next, state.next_repair_turn);
}

void retry_repair(State& state, Host& host, Repair& repair, const std::string& why) {
  note(state, host, repair, why);
  repair.clear_ticket_due();
  repair.set_needed_person(true);
  if (repair.rolling() != 0) return begin_drain(state, host, repair, Repair::HOST);
  repair.clear_passed_at();
  queue_first_hook(state, host, repair);
  repair.set_out(extent_needed(repair));
}

void clear_repair(State& state, Host& host, Repair& repair, const std::string& why) {
  repair.clear_passed_at();
  repair.set_needed_person(true);
  if (repair.ailments().empty()) return return_to_service(state, host, repair, why + "; back in service");
  repair.clear_cleared_up_to();
  for (const Ailment& ailment : repair.ailments())
    repair.set_cleared_up_to(std::max(repair.cleared_up_to(), ailment.id()));
  enter(state, host, repair, Repair::CLEARING, why);
}

void begin_drain(State& state, Host& host, Repair& repair, Repair::Extent extent) {
  repair.set_out(extent);
  const double empty_in = drain_view(state, host, closure_for(repair, extent)).empty_at() - state.wall;
  repair.set_deadline_at((state.now + state.repair_settings.timeout).count() + std::max(0.0, empty_in));
  enter(
      state, host, repair, Repair::DRAINING,
      fmt::format("draining the {} for the {} hook", extent == Repair::HOST ? "host" : "GPU", repair.hook()));
}

std::string what_is_in_the_way(const State& state, const Host& host, const Repair& repair) {
  if (host.connection == 0) return "the host is unreachable";
  if (host.status.stopping()) return "the host is shutting down";
  const proto::ClosureEntry closure = closure_for(repair, repair.out());
  const proto::DrainView view = drain_view(state, host, closure);
  if (!view.jobs().empty()) return fmt::format("job {}: {}", view.jobs(0).job(), view.jobs(0).reason());
  // A hook would kill it, and it has no image to go on from.
  for (const proto::Outsider& outsider : host.status.outsiders()) {
    if (closure.gpu().empty() || closure.gpu() == outsider.gpu())
      return fmt::format("pid {} ({}) uses a GPU outside any job", outsider.pid(), outsider.command());
  }
  return "";
}

}  // namespace gpurota::leader
