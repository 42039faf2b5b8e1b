// simulate: replays a scenario, or the cluster's own history, through the policy.
#include <fcntl.h>

#include "base/files.h"
#include "cli/command.h"
#include "cli/output.h"
#include "cli/replay/faults.h"
#include "cli/replay/scenario.h"
#include "cli/typed_text.h"
#include "scheduler/json/goodput.h"
#include "scheduler/replay/score.h"

namespace gpurota::cli {

namespace {

using replay::AccountScore;
using replay::Scenario;
using replay::Score;

double hours(double gpu_seconds) { return gpu_seconds / 3600; }
Json seconds_json(std::optional<Seconds> wait) { return wait ? Json(wait->count()) : Json(); }
std::string wait_text(std::optional<Seconds> wait) { return wait ? format_duration(*wait) : "-"; }

std::string hours_text(double gpu_seconds) {
  return gpu_seconds < 36000 ? fmt::format("{:.3g}", hours(gpu_seconds))
                             : fmt::format("{:.0f}", hours(gpu_seconds));
}

Json::Object outcome_json(const replay::Outcome& outcome) {
  return {{"gpu_hours", hours(outcome.held)},
          {"wait_p50_s", seconds_json(outcome.waits.p50)},
          {"wait_p90_s", seconds_json(outcome.waits.p90)}};
}

Json score_json(const Scenario& scenario, const Score& score, std::string_view policy, bool from_history) {
  const auto account_json = [&](const AccountScore& account) {
    return Json::Object{{"account", account.account},
                        {"jobs", account.jobs},
                        {"entitlement", account.entitlement},
                        {"owed_gpu_hours", hours(account.owed)},
                        {"delivered_gpu_hours", hours(account.delivered)},
                        {"replayed", outcome_json(account.replayed)},
                        {"recorded", from_history ? Json(outcome_json(account.recorded)) : Json()}};
  };
  return Json::Object{{"policy", policy},
                      {"gpus", scenario.gpus()},
                      {"jobs", scenario.jobs.size()},
                      {"finished", score.finished},
                      {"preemptions", score.preemptions},
                      {"delivered_of_owed_pct", ratio_json(score.delivered)},
                      {"worst_account_pct", ratio_json(score.worst_account)},
                      {"worst_week_pct", ratio_json(score.worst_week)},
                      {"occupancy_pct", ratio_json(score.occupancy)},
                      {"goodput_pct", ratio_json(score.goodput)},
                      {"unallocated_pct", ratio_json(score.unallocated)},
                      {"debug_wait_p90_s", seconds_json(score.debug_waits.p90)},
                      {"wait_p50_s", seconds_json(score.waits.p50)},
                      {"wait_p90_s", seconds_json(score.waits.p90)},
                      {"gang_wait_p90_s", seconds_json(score.gang_waits.p90)},
                      {"gang_wait_max_s", seconds_json(score.gang_waits.max)},
                      {"accounts", Json::array_of(score.accounts, account_json)}};
}

void print_summary(const Scenario& scenario, const Score& score, std::string_view policy) {
  print_line(fmt::format("Simulated: {} on {} for {}, under the {} policy. {} finished, after {}.",
                         count_of(scenario.jobs.size(), "job"), count_of(scenario.gpus(), "GPU"),
                         format_duration(scenario.horizon - scenario.start), policy, score.finished,
                         count_of(score.preemptions, "preemption")));
  Table table;
  table.add(
      {"delivered of owed",
       fmt::format("{} (worst account {}{})", ratio_text(score.delivered), ratio_text(score.worst_account),
                   score.worst_week ? ", worst week " + ratio_text(score.worst_week) : "")});
  table.add({"occupancy", ratio_text(score.occupancy)});
  table.add({"goodput", ratio_text(score.goodput)});
  for (const auto& [name, waits] :
       {std::pair{"wait", score.waits}, std::pair{"debug wait", score.debug_waits},
        std::pair{"gang wait", score.gang_waits}}) {
    if (!waits.max) continue;
    table.add({name, fmt::format("p50 {}, p90 {}, longest {}", wait_text(waits.p50), wait_text(waits.p90),
                                 wait_text(waits.max))});
  }
  print("\n" + table.render() + "\n");
}

void print_accounts(const Score& score, bool from_history) {
  if (from_history) print_line("By account, as recorded -> as replayed:");
  Table table({"ACCOUNT", ">JOBS", ">ENTITLED", ">DELIVERED", ">GPU-HOURS", ">WAIT P50", ">WAIT P90"});
  const auto change = [&](const std::string& recorded, const std::string& replayed) {
    return from_history ? fmt::format("{} -> {}", recorded, replayed) : replayed;
  };
  for (const AccountScore& account : score.accounts) {
    const replay::Outcome& before = account.recorded;
    const replay::Outcome& after = account.replayed;
    table.add({account.account, std::to_string(account.jobs), ratio_text(account.entitlement),
               account.owed > 0 ? ratio_text(account.delivered / account.owed) : "",
               change(hours_text(before.held), hours_text(after.held)),
               change(wait_text(before.waits.p50), wait_text(after.waits.p50)),
               change(wait_text(before.waits.p90), wait_text(after.waits.p90))});
  }
  table.print();
}

Scenario with_inert_names(Scenario scenario) {
  for (auto& job : scenario.jobs) job.name = without_formula(job.name);
  return scenario;
}

Result<int> simulate(const Arguments& arguments) {
  if (arguments.has("--faults")) return simulate_faults(arguments);
  if (arguments.has("--assume")) return refuse("--assume goes with --faults");
  const PolicyChoice policy = TRY(chosen_policy(arguments));
  if (arguments.has("--history") == arguments.has("SCENARIO"))
    return refuse("name either a scenario's directory, --history FILE or --faults FILE");
  const Scenario scenario = TRY(load_scenario(arguments));
  Fd stints_file;
  if (const auto path = arguments.text("--stints")) {
    TRY(refuse_to_overwrite_input(arguments, "--stints"));
    stints_file = TRY(or_refuse(open_file(*path, O_WRONLY | O_CREAT | O_TRUNC, 0666)));
  }
  const std::vector<replay::Stint> stints = replay::run_replay(scenario, policy.order);
  if (const auto path = arguments.text("--stints")) {
    const Result<> written =
        write_all(stints_file.get(), replay::stints_csv(with_inert_names(scenario), stints));
    if (!written) return written.error().within(*path);
  }
  const Score score = replay::score_of(scenario, stints);
  for (const AccountScore& account : score.accounts) {
    if (scenario.budgets.is_leaf(account.account)) continue;
    print_hint(
        fmt::format("{} takes no jobs in these budgets, so its jobs ran unallocated", account.account));
  }
  hint_at_charge_rates(scenario);
  if (arguments.has("--json")) {
    print_json(score_json(scenario, score, policy.name, arguments.has("--history")));
  } else {
    print_summary(scenario, score, policy.name);
    print_accounts(score, arguments.has("--history"));
  }
  return 0;
}

}  // namespace

Command simulate_command() {
  return {
      .name = "simulate",
      .summary = "replay a scenario, this cluster's history under other budgets, or hosts' faults",
      .options =
          {{"SCENARIO", "", "a directory with scenario.toml, budgets.toml and jobs.csv"},
           {"--stints", "FILE", "write the schedule there, one row a stint"},
           {"--policy", "fair|priority|fair-tree", "the order in which jobs are served (default fair)"},
           {"--history", "FILE", "replay what `gpurota history --csv` printed, in place of a scenario"},
           {"--budgets", "FILE", "with --history: the budgets to try"},
           {"--hosts", "N", "with --history or --faults: the number of hosts"},
           {"--gpus", "N", "with --history or --faults: the GPUs of each host"},
           {"--faults", "FILE", "replay these faults on a cluster of training jobs, with and without spares"},
           {"--assume", "NAME=VALUE",
            "with --faults: change one of the assumptions that it prints; may be repeated"},
           kJsonOption},
      .run = simulate,
      .examples =
          "  gpurota simulate examples/small-lab\n"
          "  gpurota simulate --history history.csv --budgets new.toml --hosts 16 --gpus 8\n"
          "  gpurota simulate --faults faults.json --assume domain=18 --assume spares=2"};
}

}  // namespace gpurota::cli
