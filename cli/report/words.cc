#include "cli/report/words.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "cli/output.h"
#include "scheduler/json/goodput.h"

namespace gpurota::cli::report {
namespace {

std::string hours_text(Figure gpu_seconds) { return gpu_seconds ? gpu_hours(*gpu_seconds) : ""; }
std::string gpus_text(double gpus) { return fmt::format("{:g}", std::round(gpus * 10) / 10); }

std::string moment_text(const Report& report, double at) {
  return report.simulation && report.simulation->from_zero ? format_duration(Seconds(at))
                                                           : format_time(std::round(at));
}

/// The arguments of `detail` need not make sense if there is no ratio.
Fact fact(std::string name, Figure ratio, std::string detail, std::string why_not) {
  return {std::move(name), ratio_text(ratio), ratio ? std::move(detail) : std::move(why_not)};
}

Fact busy_fact(const Report& report) {
  const Use& jobs = report.jobs;
  const double timed = jobs.timed_of_held().value_or(0);
  return fact("really busy", jobs.busy_of_timed(),
              fmt::format("of held time{}: {} GPU-hours",
                          timed < 0.9995 ? ", in the " + ratio_text(timed) + " of it that was measured" : "",
                          hours_text(jobs.busy())),
              report.simulation ? "a replay runs no kernels" : "not measured");
}

Fact repairs_fact(const Report& report) {
  if (!report.repairs) return {"repairs", "", "a replay's hosts never fail"};
  return {"repairs", std::to_string(report.repairs->all),
          fmt::format("{} needed a person; hardware interrupted {}", report.repairs->by_person,
                      count_of(std::llround(report.cluster.totals[activity::kInterruptions]), "stint"))};
}

std::string size_text(uint32_t gpus) {
  if (gpus == 0) return "any";
  return gpus <= 2 ? std::to_string(gpus) : fmt::format("{}-{}", gpus / 2 + 1, gpus);
}

std::string render(const Grid& grid) {
  if (grid.rows.empty()) return "";
  Table table(grid.headings);
  for (const auto& row : grid.rows) table.add(row);
  return "\n" + table.render() + (grid.note.empty() ? "" : printable(grid.note) + "\n");
}

}  // namespace

std::string title_of(const Report& report) {
  const std::string subject = report.account.empty() ? "" : " of " + report.account;
  if (!report.simulation) return "GPU use" + subject;
  return fmt::format("Simulated GPU use{}: {} under the {} policy", subject, report.simulation->input,
                     report.simulation->policy);
}

std::vector<std::string> remarks_of(const Report& report) {
  const Stretch& cluster = report.cluster;
  std::vector<std::string> remarks{
      fmt::format("From {}{} to {} ({}).", moment_text(report, cluster.from),
                  cluster.from == report.recorded_from ? ", when the record begins," : "",
                  moment_text(report, cluster.to), format_duration(Seconds(cluster.to - cluster.from)))};
  if (const Figure gpus = cluster.mean(activity::kCapacity)) {
    remarks.push_back(fmt::format("GPUs on average: {}{}, with {} in service.", gpus_text(*gpus),
                                  report.gpu_models.empty() ? "" : " (" + join(report.gpu_models, ", ") + ")",
                                  gpus_text(cluster.mean(activity::kInService).value_or(0))));
  }
  if (cluster.unwatched_s() > 0) {
    remarks.push_back(
        fmt::format("For {} no leader kept count: owed, occupancy and fragmentation leave that out.",
                    format_duration(Seconds(cluster.unwatched_s()))));
  }
  if (!report.account.empty())
    remarks.emplace_back("Occupancy, progress, fragmentation and repairs are those of the whole cluster.");
  return remarks;
}

std::vector<Fact> facts_of(const Report& report) {
  const Use& jobs = report.jobs;
  const Stretch& cluster = report.cluster;
  const policy::Goodput goodput = jobs.goodput();
  const auto if_watched = [&](const char* why) { return jobs.watched ? why : "not measured"; };
  const char* const none_held = "no job held a GPU";
  const long long switches = std::llround(jobs.totals[activity::kSwitches]);
  return {
      fact("delivered of owed", jobs.delivered_of_owed(),
           fmt::format("{} of {} GPU-hours", gpu_hours(jobs.delivered), hours_text(jobs.owed())),
           if_watched("nothing was owed")),
      fact("occupancy", cluster.occupancy(),
           fmt::format("of what jobs could have used was held; {} of all in service",
                       ratio_text(cluster.utilisation())),
           if_watched("no job could use a GPU")),
      fact("progress", cluster.progress(), "of what jobs could have used did useful work",
           cluster.unwatched_s() > 0 ? "not measured" : "no job could use a GPU"),
      fact("unallocated", jobs.unallocated_of_held(),
           fmt::format("of held time: {} of {} GPU-hours", gpu_hours(jobs.unallocated()),
                       gpu_hours(jobs.held())),
           none_held),
      busy_fact(report),
      fact("fragmentation", cluster.fragmentation(),
           fmt::format("of all in service was free on partly used hosts; {} GPU-hours free while jobs waited",
                       hours_text(cluster.stranded())),
           if_watched("no GPU was in service")),
      fact("switching", jobs.switching_of_held(),
           fmt::format("of held time: {} GPU-hours, with {} {}", gpu_hours(goodput[policy::Part::kSwitching]),
                       switches, switches == 1 ? "switch" : "switches"),
           none_held),
      fact("goodput", goodput.ratio(),
           goodput.ratio_without_queueing() ? fmt::format("of the jobs' time; {} without queueing",
                                                          ratio_text(goodput.ratio_without_queueing()))
                                            : "jobs have only waited",
           "no job waited or ran"),
      repairs_fact(report)};
}

Grid accounts_grid(const Report& report) {
  Grid grid{.headings = {"ACCOUNT", ">ENTITLEMENT", ">OWED", ">DELIVERED", ">USED", ">HELD", ">UNALLOCATED",
                         ">BUSY", ">GOODPUT", "WHY"},
            .note = report.has_charge_rates
                        ? "HELD is in GPU-hours, and OWED and USED are at the charge rates."
                        : "OWED, USED and HELD are GPU-hours."};
  for (const Account& account : report.accounts) {
    const Use& use = account.use;
    grid.rows.push_back({std::string(2 * static_cast<size_t>(account.depth), ' ') + account.name,
                         ratio_text(account.entitlement), hours_text(use.owed()),
                         ratio_text(use.delivered_of_owed()), gpu_hours(use.totals[activity::kUsed]),
                         gpu_hours(use.held()), ratio_text(use.unallocated_of_held()),
                         ratio_text(use.busy_of_timed()), ratio_text(use.goodput().ratio()), account.why});
  }
  return grid;
}

Grid waits_grid(const Report& report) {
  Grid grid{.headings = {"WAIT TO START", ">GPUS", ">JOBS", ">WAITING", ">P50", ">P90", ">LONGEST"}};
  for (const Waits& waits : report.waits) {
    const auto rows = std::ranges::count_if(report.waits, [&](const Waits& other) {
      return other.has_window == waits.has_window && other.job_class == waits.job_class;
    });
    // A class with one size needs no sum.
    if (waits.gpus == 0 && rows == 2) continue;
    const char* const all = waits.has_window ? "all with a window" : "unallocated";
    grid.rows.push_back({waits.job_class.empty() ? all : waits.job_class, size_text(waits.gpus),
                         std::to_string(waits.jobs), std::to_string(waits.waiting),
                         format_duration(Seconds(waits.p50)), format_duration(Seconds(waits.p90)),
                         format_duration(Seconds(waits.longest))});
    if (waits.waiting > 0) grid.note = "A job that is still waiting counts with its wait so far.";
  }
  return grid;
}

Grid goodput_grid(const Report& report) {
  Grid grid{.headings = {"TIME", ">GPU-HOURS", ">PART"}};
  const policy::Goodput goodput = report.jobs.goodput();
  for (const PartName& name : kPartNames) {
    if (!goodput.ratio() || !report.measures(name.part)) continue;
    grid.rows.push_back({std::string(name.words), gpu_hours(goodput[name.part]),
                         ratio_text(goodput[name.part] / goodput.total())});
  }
  return grid;
}

std::string to_text(const Report& report) {
  std::string text = printable(title_of(report)) + "\n";
  for (const std::string& remark : remarks_of(report)) text += printable(remark) + "\n";
  Table facts;
  for (const Fact& fact : facts_of(report)) facts.add({fact.name, fact.value, fact.detail});
  return text + "\n" + facts.render() + render(accounts_grid(report)) + render(waits_grid(report)) +
         render(goodput_grid(report));
}

}  // namespace gpurota::cli::report
