#include "cli/hosts/repairs.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "cli/hosts/targets.h"
#include "cli/interrupts.h"
#include "cli/output.h"
#include "scheduler/json/hosts.h"

namespace gpurota::cli {

namespace {

using proto::RepairCommand;
using proto::RepairList;
using proto::RepairView;

constexpr useconds_t kLookPause = 250'000;

bool is_back(const RepairView& view) { return view.stage() == "in-service" || view.stage() == "done"; }

bool is_at_rest(const RepairView& view) {
  return is_back(view) || view.stage() == "needs-person" || view.stage() == "skipped";
}

}  // namespace

Result<RepairList> give(Client& client, const RepairCommand& command, Patience patience,
                        const Client::Meanwhile& meanwhile) {
  proto::Request request;
  *request.mutable_repair() = command;
  return TRY(client.ask(request, proto::Response::kRepairs, patience, meanwhile)).repairs();
}

void print_repairs(const Arguments& arguments, const RepairList& list) {
  if (arguments.has("--json")) {
    print_items(Json::array_of(list.targets(), repair_json));
  } else if (!list.targets().empty()) {
    Table table({"TARGET", "KIND", "STAGE", "SINCE", "REASON"});
    for (const RepairView& view : list.targets()) {
      table.add({name_of(view.target()), view.rolling() ? "rolling" : "repair", view.stage(),
                 view.since() != 0 ? format_time(view.since()) : "", view.reason()});
    }
    table.print();
  } else {
    print_hint("nothing is or was under repair");
  }
  for (const std::string& note : list.notes()) print_hint(note);
}

Result<int> watch_repairs(Client& client, const Arguments& arguments, const RepairCommand& look,
                          bool only_rolling, WatchLimit limit) {
  catch_interrupts();
  std::map<std::pair<std::string, bool>, std::string> shown;
  for (RepairList latest;; ::usleep(kLookPause)) {
    auto next = give(client, look, kLasting, [&] { return limit.may_go_on(); });
    const bool answered = bool(next);
    if (!answered && limit.may_go_on()) return next.error();
    if (answered) latest = *std::move(next);
    auto& views = *latest.mutable_targets();
    const auto is_other = [&](const RepairView& view) { return only_rolling && !view.rolling(); };
    views.erase(std::remove_if(views.begin(), views.end(), is_other), views.end());
    for (const RepairView& view : views) {
      const std::string line =
          fmt::format("{}: {} ({})", name_of(view.target()), view.stage(), view.reason());
      const std::string before = std::exchange(shown[{name_of(view.target()), view.rolling()}], line);
      if (before != line && !(before.empty() && is_at_rest(view))) print_hint(line);
    }
    const bool has_ended = answered && std::all_of(views.begin(), views.end(), is_at_rest);
    if (!has_ended && limit.may_go_on()) continue;
    if (answered || !views.empty()) print_repairs(arguments, latest);
    if (has_ended) return std::all_of(views.begin(), views.end(), is_back) ? 0 : kExitNotDone;
    print_hint(fmt::format("{}; the leader goes on, and `gpurota repairs --watch` follows it{}",
                           WatchLimit::why_stopped(),
                           only_rolling ? "; `gpurota repairs stop` calls it off" : ""));
    return WatchLimit::exit_code();
  }
}

}  // namespace gpurota::cli
