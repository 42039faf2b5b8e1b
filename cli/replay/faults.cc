#include "cli/replay/faults.h"

#include <string>
#include <variant>
#include <vector>

#include "cli/output.h"
#include "scheduler/json/goodput.h"
#include "scheduler/replay/fault_replay.h"

namespace gpurota::cli {

namespace {

using replay::Assumptions;
using replay::FaultScore;

struct Run {
  std::string spares;
  FaultScore score;
};

double useful_of_capacity(const FaultScore& score) {
  return score.goodput[policy::Part::kUseful] / score.capacity;
}

Json run_json(const Run& run) {
  const FaultScore& score = run.score;
  Json::Object members = goodput_json(score.goodput);
  members.insert(members.begin(), {"spares", run.spares});
  members.insert(members.end(), {{"interruptions_a_day_per_8000_gpus",
                                  score.goodput.interruptions_a_day_per_8000_gpus(score.capacity)},
                                 {"occupancy_of_healthy_pct", ratio_json(score.occupancy())},
                                 {"useful_of_capacity_pct", ratio_json(useful_of_capacity(score))},
                                 {"healthy_pct", ratio_json(score.healthy / score.capacity)},
                                 {"replicas", score.replicas},
                                 {"replica_gpus", score.replica_gpus}});
  return members;
}

Json assumptions_json(const Assumptions& assumed) {
  Json::Object members;
  for (const replay::Assumption& assumption : replay::all_assumptions()) {
    if (const auto* number = std::get_if<int Assumptions::*>(&assumption.field)) {
      members.emplace_back(assumption.name, assumed.**number);
    } else {
      members.emplace_back(assumption.name,
                           (assumed.*std::get<Seconds Assumptions::*>(assumption.field)).count());
    }
  }
  return members;
}

void print_runs(const std::vector<Run>& runs) {
  Table table({"", ">WARM SPARES", ">IDLE SPARES", ">NO SPARES"});
  const auto add = [&](const std::string& label, const auto& cell) {
    std::vector<std::string> cells{label};
    for (const Run& run : runs) cells.push_back(cell(run.score));
    table.add(std::move(cells));
  };
  add("goodput of training", [](const FaultScore& score) { return ratio_text(score.goodput.ratio()); });
  for (const PartName& name : kPartNames) {
    if (name.part == policy::Part::kUseful) continue;
    add(fmt::format("  lost to {}", name.words), [&](const FaultScore& score) {
      return ratio_text(score.goodput[name.part] / score.goodput.total());
    });
  }
  add("occupancy of healthy GPUs", [](const FaultScore& score) { return ratio_text(score.occupancy()); });
  add("useful training, of all GPUs",
      [](const FaultScore& score) { return ratio_text(useful_of_capacity(score)); });
  add("replicas x GPUs",
      [](const FaultScore& score) { return fmt::format("{} x {}", score.replicas, score.replica_gpus); });
  add("interruptions", [](const FaultScore& score) { return std::to_string(score.goodput.interruptions); });
  add("  a day per 8,000 GPUs", [](const FaultScore& score) {
    return fmt::format("{:.2f}", score.goodput.interruptions_a_day_per_8000_gpus(score.capacity).value_or(0));
  });
  print("\n" + table.render() + "\n");
}

void print_assumptions(const Assumptions& assumed) {
  print_line("Assumed; --assume NAME=VALUE changes one:");
  Table table;
  for (const replay::Assumption& assumption : replay::all_assumptions())
    table.add({fmt::format("  {}={}", assumption.name, assumption.text_in(assumed)),
               std::string(assumption.meaning)});
  table.print();
}

}  // namespace

Result<int> simulate_faults(const Arguments& arguments) {
  for (const std::string_view other : {"SCENARIO", "--history", "--budgets", "--stints", "--policy"}) {
    if (arguments.has(other))
      return refuse("--faults makes its own jobs and budgets, so it takes no {}", other);
  }
  Assumptions assumed;
  for (const std::string_view name : {"--hosts", "--gpus"}) {
    if (const auto value = arguments.text(name))
      TRY(or_refuse(replay::assume(assumed, fmt::format("{}={}", name.substr(2), *value))));
  }
  for (const std::string& setting : arguments.all("--assume")) {
    if (const Result<> taken = replay::assume(assumed, setting); !taken)
      return refuse("--assume: {}", taken.error().message);
  }
  const replay::Outages outages = TRY(or_refuse(replay::load_outages(*arguments.text("--faults"))));
  TRY(or_refuse(replay::check_assumptions(assumed, outages.hosts)));

  const std::vector<Run> runs{{"warm", replay::replay_faults(outages, assumed, replay::Spares::kWarm)},
                              {"idle", replay::replay_faults(outages, assumed, replay::Spares::kIdle)},
                              {"none", replay::replay_faults(outages, assumed, replay::Spares::kNone)}};
  if (arguments.has("--json")) {
    print_json(Json::Object{{"faults", outages.all.size()},
                            {"duration_s", outages.horizon.count()},
                            {"assumptions", assumptions_json(assumed)},
                            {"runs", Json::array_of(runs, run_json)}});
    return 0;
  }
  const FaultScore& first = runs.front().score;
  print_line(fmt::format("Simulated: {} on {} of {} in {}, which left {} of the GPU time healthy.",
                         count_of(outages.all.size(), "fault"), outages.hosts,
                         count_of(assumed.hosts, "host"), format_duration(outages.horizon),
                         ratio_text(first.healthy / first.capacity)));
  print_runs(runs);
  print_assumptions(assumed);
  return 0;
}

}  // namespace gpurota::cli
