// cordon, drain, uncordon, fence and hosts remove: taking hosts and GPUs out of service, and back in.
#include <unistd.h>

#include <algorithm>
#include <set>
#include <utility>

#include "cli/client.h"
#include "cli/command.h"
#include "cli/hosts/drains.h"
#include "cli/hosts/repairs.h"
#include "cli/hosts/targets.h"
#include "cli/interrupts.h"
#include "cli/output.h"
#include "cli/views/host.h"
#include "proto/names.h"

namespace gpurota::cli {

namespace {

using proto::DrainList;
using proto::DrainView;
using proto::HostOrder;
using proto::RepairCommand;

/// Twice the leader's default `host_timeout`.
constexpr Seconds kTimeToFallSilent{30};
constexpr int kMostAtOnce = 10000;

constexpr Option kHostsArgument{"HOST", "", "a host, a range such as gpu[001-128], or HOST:INDEX for one GPU",
                                Option::kRepeated};
constexpr Option kReasonOption{"--reason", "TEXT", "why, for `gpurota hosts` and the owners of jobs"};
constexpr Option kDryRunOption{"--dry-run", "", "change nothing, and name the jobs that would lose state"};

Result<HostOrder> order_of(const Arguments& arguments, HostOrder::Action action) {
  HostOrder order;
  order.set_action(action);
  if (!arguments.has("HOST")) return refuse("no host was named; `gpurota hosts` lists them");
  *order.mutable_targets() = TRY(read_targets(arguments));
  order.set_dry_run(arguments.has("--dry-run"));
  if (action == HostOrder::REMOVE) return order;
  order.set_reason(arguments.text("--reason").value_or(""));
  order.set_cuts_windows(arguments.has("--now"));
  return order;
}

void print_notes(const DrainList& list) {
  for (const DrainView& view : list.targets()) {
    for (const std::string& note : view.notes()) print_hint(note);
  }
}

/// `standing` says what is so of one target.
template <class Standing>
int report(const Arguments& arguments, const DrainList& list, Standing standing) {
  if (arguments.has("--json")) {
    print_items(Json::array_of(list.targets(), drain_json));
    return 0;
  }
  for (const DrainView& view : list.targets()) print_line(name_of(view) + " " + standing(view));
  return 0;
}

std::string is_in_state(const DrainView& view) { return "is " + proto::name_of(view.closure().state()); }

std::string when(double at) {
  return fmt::format("{} (in {})", format_time(at), format_duration(Seconds(std::max(0.0, at - unix_now()))));
}

/// What is to happen, one line at a time.
std::vector<std::string> plan_of(const DrainView& view, const HostOrder& order) {
  const char* will = order.dry_run() ? "would" : "should";
  std::vector<std::string> lines;
  if (view.empty_at() != 0 && !view.jobs().empty()) {
    lines.push_back(fmt::format("{} {} be empty at {}", name_of(view), will, when(view.empty_at())));
  } else if (view.empty_at() != 0) {
    lines.push_back(name_of(view) + " is empty now");
  }
  for (const proto::Leaver& job : view.jobs()) {
    std::string line = fmt::format("job {} of {} is {}", job.job(), job.user(), proto::name_of(job.state()));
    if (job.protected_until() == 0) {
      line += ", and leaves at once";
    } else {
      line += fmt::format(", and protected until {}{}", when(job.protected_until()),
                          order.cuts_windows() ? "; --now cuts that window" : "");
    }
    if (!job.loses_state().empty()) line += "; it loses its state: " + job.loses_state();
    lines.push_back(std::move(line));
  }
  return lines;
}

/// For the hosts, reason and options that `order` has.
Result<int> drain_rolling(const Arguments& arguments, const proto::HostOrder& order) {
  RepairCommand command;
  command.set_action(RepairCommand::ROLL);
  *command.mutable_targets() = order.targets();
  command.set_reason(order.reason());
  command.set_cuts_windows(order.cuts_windows());
  command.set_hook(arguments.text("--hook").value_or(""));
  if (command.hook().empty())
    return refuse("--rolling needs --hook NAME, a hook in the agents' configuration");
  command.set_at_once(static_cast<uint32_t>(TRY(arguments.integer("--at-once", 1, kMostAtOnce)).value_or(0)));
  command.set_dry_run(order.dry_run());
  const WatchLimit limit = TRY(WatchLimit::from(arguments));

  Client client = TRY(Client::connect());
  const proto::RepairList start = TRY(give(client, command));
  if (order.dry_run() || arguments.has("--detach")) {
    print_repairs(arguments, start);
    return 0;
  }
  for (const std::string& note : start.notes()) print_hint(note);
  command.set_action(RepairCommand::LOOK);
  return watch_repairs(client, arguments, command, true, limit);
}

Result<int> drain(const Arguments& arguments) {
  const HostOrder order = TRY(order_of(arguments, HostOrder::DRAIN));
  if (arguments.has("--rolling")) return drain_rolling(arguments, order);
  if (arguments.has("--hook") || arguments.has("--at-once"))
    return refuse("--hook and --at-once need --rolling");
  const WatchLimit limit = TRY(WatchLimit::from(arguments));
  Client client = TRY(Client::connect());
  const DrainList start = TRY(give(client, order));
  const bool watches = !order.dry_run() && !arguments.has("--detach");
  if (watches) catch_interrupts();
  const bool plan_is_result = !watches && !arguments.has("--json");
  for (const DrainView& view : start.targets()) {
    for (const std::string& line : plan_of(view, order)) (plan_is_result ? print_line : print_hint)(line);
  }
  print_notes(start);
  if (!watches) return plan_is_result ? 0 : report(arguments, start, is_in_state);
  const WatchedDrain end = TRY(watch_drain(client, order, start, limit));
  report(arguments, end.latest, is_in_state);
  return end.exit_code;
}

Result<int> set_state(const Arguments& arguments, HostOrder::Action action, std::string_view done) {
  const HostOrder order = TRY(order_of(arguments, action));
  Client client = TRY(Client::connect());
  const DrainList list = TRY(give(client, order));
  print_notes(list);
  return report(arguments, list, [&](const DrainView& view) {
    if (order.dry_run()) return fmt::format("would be {}", done);
    return action == HostOrder::REMOVE ? "was removed" : is_in_state(view);
  });
}

Result<int> cordon(const Arguments& arguments) { return set_state(arguments, HostOrder::CORDON, "cordoned"); }
Result<int> uncordon(const Arguments& arguments) {
  return set_state(arguments, HostOrder::UNCORDON, "uncordoned");
}
Result<int> remove(const Arguments& arguments) { return set_state(arguments, HostOrder::REMOVE, "removed"); }

/// A host that has just died still looks connected, and the leader does not fence the jobs of such a host.
Result<> await_silence(Client& client, HostOrder order) {
  order.set_dry_run(true);
  std::set<std::string> busy;
  const DrainList planned = TRY(give(client, order));
  for (const DrainView& view : planned.targets()) {
    if (!view.jobs().empty()) busy.insert(view.closure().target().host());
  }
  const Seconds end = monotonic_now() + kTimeToFallSilent;
  for (bool told = false; !busy.empty() && monotonic_now() < end; ::usleep(kLookPause)) {
    const proto::HostList list = TRY(client.hosts());
    const auto answers =
        std::find_if(list.hosts().begin(), list.hosts().end(), [&](const proto::HostView& host) {
          return busy.contains(host.info().name()) && host.state() != proto::HOST_UNREACHABLE &&
                 host.state() != proto::HOST_FENCED;
        });
    if (answers == list.hosts().end()) break;
    if (std::exchange(told, true)) continue;
    print_hint(fmt::format("{} is still connected; waiting up to {} for it to fall silent",
                           answers->info().name(), format_duration(kTimeToFallSilent)));
  }
  return {};
}

Result<int> fence(const Arguments& arguments) {
  const HostOrder order = TRY(order_of(arguments, HostOrder::FENCE));
  Client client = TRY(Client::connect());
  if (!order.dry_run() && !order.cuts_windows()) TRY(await_silence(client, order));
  // With leases, the answer comes only when the host's has run out.
  const DrainList list = TRY(give(client, order, kLasting));
  print_notes(list);
  report(arguments, list,
         [&](const DrainView& view) { return order.dry_run() ? "would be fenced" : is_in_state(view); });
  if (arguments.has("--json")) return 0;
  for (const DrainView& view : list.targets()) {
    for (const proto::Leaver& job : view.jobs()) {
      print_line(fmt::format("job {} of {}: {}", job.job(), job.user(),
                             job.loses_state().empty() ? "it loses nothing" : job.loses_state()));
    }
  }
  return 0;
}

/// These two take a drain's options, so that a script can use one command line for all three.
std::vector<Option> cordon_options() {
  return {kHostsArgument,
          kReasonOption,
          {"--dry-run", "", "change nothing"},
          {"--deadline", "DURATION", "matters only to `drain`"},
          {"--now", "", "matters only to `drain`"},
          {"--detach", "", "matters only to `drain`"},
          kJsonOption};
}

}  // namespace

Command cordon_command() {
  return {.name = "cordon",
          .summary = "give hosts or GPUs no new work, and let their jobs run on",
          .options = cordon_options(),
          .run = cordon,
          .examples =
              "  gpurota cordon gpu017 --reason 'new fans on Friday'\n"
              "  gpurota cordon gpu017:3"};
}

Command drain_command() {
  return {.name = "drain",
          .summary = "empty hosts or GPUs, moving each job when its window ends",
          .options = {kHostsArgument,
                      kReasonOption,
                      {"--deadline", "DURATION", "exit 1 if it takes longer; the drain goes on"},
                      {"--now", "", "cut protected windows; the cuts are recorded"},
                      {"--detach", "", "return at once"},
                      {"--rolling", "",
                       "take the hosts in turn through a hook and a burn-in, and back into service"},
                      {"--hook", "NAME", "for --rolling: a hook in the agents' configuration"},
                      {"--at-once", "N", "for --rolling: how many hosts are out at a time (1)"},
                      kDryRunOption,
                      kJsonOption},
          .run = drain,
          .examples =
              "  gpurota drain gpu017 --reason 'kernel update' && ssh gpu017 reboot\n"
              "  gpurota drain 'gpu[001-128]' --dry-run\n"
              "  gpurota drain --rolling 'gpu[001-128]' --hook upgrade --at-once 4\n"
              "  gpurota drain gpu017:3 --now"};
}

Command uncordon_command() {
  return {.name = "uncordon",
          .summary = "return hosts or GPUs to service, and call their drains off",
          .options = cordon_options(),
          .run = uncordon,
          .examples = "  gpurota uncordon 'gpu[001-128]'"};
}

Command fence_command() {
  return {
      .name = "fence",
      .summary = "declare a host dead, so that its jobs go on elsewhere",
      .options = {{"HOST", "", "a host that you know to run nothing, or a range of them", Option::kRepeated},
                  kReasonOption,
                  {"--now", "", "even if it is still connected: its jobs are killed"},
                  kDryRunOption,
                  kJsonOption},
      .run = fence,
      .examples = "  gpurota fence gpu017 --reason 'powered off'"};
}

Command hosts_remove_command() {
  return {.name = "hosts remove",
          .summary = "forget a drained or fenced host whose agent has stopped",
          .options = {{"HOST", "", "a host, or a range of them", Option::kRepeated},
                      {"--dry-run", "", "change nothing"},
                      kJsonOption},
          .run = remove,
          .examples = "  gpurota hosts remove gpu017"};
}

}  // namespace gpurota::cli
