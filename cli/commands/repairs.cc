// repairs, and repairs retry, clear and stop: what the repair loop does, and an operator's word to it.
#include <string>

#include "cli/client.h"
#include "cli/command.h"
#include "cli/hosts/repairs.h"
#include "cli/hosts/targets.h"
#include "cli/output.h"

namespace gpurota::cli {

namespace {

using proto::RepairCommand;

constexpr Option kTargets{"HOST", "", "a host with its GPUs, a range such as gpu[001-128], or HOST:INDEX",
                          Option::kRepeated};
constexpr Option kReason{"--reason", "TEXT", "why, for the history"};

Result<RepairCommand> with_targets(const Arguments& arguments) {
  RepairCommand command;
  *command.mutable_targets() = TRY(read_targets(arguments));
  return command;
}

void print_histories(const proto::RepairList& list) {
  for (const proto::RepairView& view : list.targets()) {
    Table table;
    for (const proto::RepairEvent& event : view.history())
      table.add({name_of(view.target()), format_time(event.at()), event.what()});
    print("\n" + table.render());
  }
}

Result<int> repairs(const Arguments& arguments) {
  const RepairCommand look = TRY(with_targets(arguments));
  Client client = TRY(Client::connect());
  if (arguments.has("--watch")) return watch_repairs(client, arguments, look, false, WatchLimit());
  const proto::RepairList list = TRY(give(client, look));
  print_repairs(arguments, list);
  if (!look.targets().empty() && !arguments.has("--json")) print_histories(list);
  return 0;
}

Result<int> order(const Arguments& arguments, RepairCommand::Action action) {
  RepairCommand command;
  if (action != RepairCommand::STOP_ROLLING) {
    if (!arguments.has("HOST"))
      return refuse("no host was named; `gpurota repairs` lists those under repair");
    command = TRY(with_targets(arguments));
  }
  command.set_action(action);
  command.set_reason(arguments.text("--reason").value_or(""));
  Client client = TRY(Client::connect());
  print_repairs(arguments, TRY(give(client, command)));
  return 0;
}

}  // namespace

Command repairs_command() {
  return {.name = "repairs",
          .summary = "list repairs and the rolling drain; for a named host, with their history",
          .options = {kTargets,
                      {"--watch", "", "follow them to their end; exit 1 unless all is then done"},
                      kJsonOption},
          .run = repairs,
          .examples =
              "  gpurota repairs\n"
              "  gpurota repairs gpu017\n"
              "  gpurota repairs --watch"};
}

Command repairs_retry_command() {
  return {.name = "repairs retry",
          .summary = "run the hooks and the burn-in again, for what waits for a person or for the limit",
          .options = {kTargets, kReason, kJsonOption},
          .run = [](const Arguments& arguments) { return order(arguments, RepairCommand::RETRY); },
          .examples = "  gpurota repairs retry gpu017 --reason 'reseated the board'"};
}

Command repairs_clear_command() {
  return {.name = "repairs clear",
          .summary = "return a host or a GPU to service on your word, with no hook and no burn-in",
          .options = {kTargets, kReason, kJsonOption},
          .run = [](const Arguments& arguments) { return order(arguments, RepairCommand::CLEAR); },
          .examples = "  gpurota repairs clear gpu017:3 --reason 'the check was wrong'"};
}

Command repairs_stop_command() {
  return {.name = "repairs stop",
          .summary = "call the rolling drain off; hooks that have begun run to their end",
          .options = {kReason, kJsonOption},
          .run = [](const Arguments& arguments) { return order(arguments, RepairCommand::STOP_ROLLING); },
          .examples = "  gpurota repairs stop --reason 'wrong driver'"};
}

}  // namespace gpurota::cli
