#include "cli/report/page.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "cli/output.h"
#include "cli/report/plot.h"
#include "cli/report/words.h"
#include "scheduler/json/goodput.h"

namespace gpurota::cli::report {
namespace {

/// The colours c0 to c6 can be told apart with the common kinds of colour blindness.
constexpr size_t kColours = 7;
constexpr size_t kMostBars = 12;

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; --ink: #1b2129; --soft: #59636f; --rule: #d9dee4; --paper: #fff; }
@media screen and (prefers-color-scheme: dark) {
  :root { --ink: #e5e9ee; --soft: #9ca7b4; --rule: #39424d; --paper: #15191e; }
}
body { max-width: 72rem; margin: 2rem auto; padding: 0 1rem; font: 15px/1.45 system-ui, sans-serif;
  color: var(--ink); background: var(--paper); print-color-adjust: exact; }
h1 { font-size: 1.5rem; margin: 0 0 .3rem; overflow-wrap: anywhere; }
h2 { font-size: 1.15rem; margin: 2.2rem 0 .7rem; }
p, dt, dd, th, ul { color: var(--soft); }
p { margin: .3rem 0; }
.simulated { padding: .5rem .8rem; margin-bottom: 1rem; background: #fbe3a6; color: #3d2b00; border-radius: 4px; }
dl, .plots { display: grid; gap: .8rem 2rem; }
dl { grid-template-columns: repeat(auto-fit, minmax(min(18rem, 100%), 1fr)); margin-top: 1.5rem; }
dl div { border-top: 1px solid var(--rule); padding-top: .4rem; }
dd { margin: 0; }
dd.value { font-size: 1.6rem; font-weight: 600; color: var(--ink); }
.plots { grid-template-columns: repeat(auto-fill, minmax(min(28rem, 100%), 1fr)); margin-bottom: 1rem; }
figure { margin: 0; break-inside: avoid; }
figcaption { font-weight: 600; margin-bottom: .4rem; }
svg text { font-size: 11px; fill: var(--soft); }
.rule { stroke: var(--rule); }
path.area { fill: var(--c); }
path.line { fill: none; stroke: var(--c); stroke-width: 1.5; }
ul { display: flex; flex-wrap: wrap; gap: 0 1rem; margin: 0; padding: 0; list-style: none; font-size: .85rem; }
i { display: inline-block; width: .8rem; height: .8rem; margin-right: .3rem; vertical-align: middle;
  background: var(--c); }
i.line { height: 2px; }
.c0 { --c: #2f7fc1; } .c1 { --c: #e69f00; } .c2 { --c: #009e73; } .c3 { --c: #cc79a7; } .c4 { --c: #7cc4ee; }
.c5 { --c: #d55e00; } .c6 { --c: #d8cc3c; } .grey { --c: #98a1ab; } .ink { --c: var(--ink); }
.bars { display: grid; grid-template-columns: fit-content(35%) 1fr auto; gap: .35rem .7rem; align-items: center; }
.bars span, li { overflow-wrap: anywhere; }
.bars b { display: block; height: .9rem; background: #e69f00; }
.bars b b { background: #2f7fc1; }
.table { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th { font-size: .75rem; }
th, td { padding: .25rem 1.2rem .25rem 0; border-bottom: 1px solid var(--rule); text-align: left; }
td:first-child { white-space: pre; }
.number { text-align: right; white-space: nowrap; }
</style>
)";

std::string element(std::string_view tag, std::string_view text, std::string_view kind = "") {
  return fmt::format("<{0}{1}>{2}</{0}>", tag, kind.empty() ? "" : fmt::format(" class=\"{}\"", kind),
                     escaped(text));
}

std::string table_of(const Grid& grid, std::string_view if_empty) {
  if (grid.rows.empty()) return element("p", if_empty);
  const auto kind = [&](size_t column) { return grid.headings[column].starts_with('>') ? "number" : ""; };
  std::string markup = "<div class=\"table\"><table><tr>";
  for (size_t column = 0; column < grid.headings.size(); ++column) {
    const std::string& heading = grid.headings[column];
    markup += element("th", heading.substr(heading.starts_with('>') ? 1 : 0), kind(column));
  }
  for (const auto& row : grid.rows) {
    markup += "</tr>\n<tr>";
    for (size_t column = 0; column < row.size(); ++column)
      markup += element("td", row[column].empty() && *kind(column) != '\0' ? "-" : row[column], kind(column));
  }
  return markup + "</tr></table></div>" + element("p", grid.note) + "\n";
}

std::string summary_of(const Report& report) {
  std::string markup = "<dl>";
  for (const Fact& fact : facts_of(report)) {
    markup += "<div>" + element("dt", fact.name) +
              element("dd", fact.value.empty() ? "-" : fact.value, "value") + element("dd", fact.detail) +
              "</div>\n";
  }
  return markup + "</dl>";
}

TimeAxis axis_of(const Report& report) {
  TimeAxis axis{.edges = {report.cluster.from}};
  for (const Stretch& interval : report.intervals) axis.edges.push_back(interval.to);
  const bool from_zero = report.simulation && report.simulation->from_zero;
  const double days = (report.cluster.to - report.cluster.from) / 86400;
  axis.label = [=](double at) {
    if (from_zero) return format_duration(Seconds(at));
    const std::string time = format_time(std::round(at));
    if (time.size() < 19) return std::string();
    return days < 0.25 ? time.substr(11) : days < 30 ? time.substr(5, 11) : time.substr(0, 10);
  };
  return axis;
}

Series series_of(const Report& report, std::string name, std::string colour,
                 const std::function<Figure(const Stretch&)>& value) {
  Series series{std::move(name), std::move(colour)};
  for (const Stretch& interval : report.intervals) series.values.push_back(value(interval));
  return series;
}

Series series_of(const Report& report, std::string name, std::string colour, activity::Measure measure) {
  return series_of(report, std::move(name), std::move(colour),
                   [&](const Stretch& interval) { return interval.mean(measure); });
}

Series rest_of(Series whole, const Series& part) {
  for (size_t at = 0; at < whole.values.size(); ++at) {
    if (Figure& value = whole.values[at]) *value -= part.values[at].value_or(0);
  }
  return whole;
}

std::vector<const Account*> largest_by(const Report& report, activity::Measure measure) {
  std::vector<const Account*> accounts;
  for (const Account& account : report.accounts) {
    const bool has_own = measure == activity::kHeld ? !account.held.empty() : account.leaf;
    if (has_own && account.use.totals.at(measure) > 0) accounts.push_back(&account);
  }
  std::ranges::stable_sort(accounts, std::greater(),
                           [&](const Account* account) { return account->use.totals.at(measure); });
  return accounts;
}

std::string held_plot(const Report& report, const TimeAxis& axis) {
  std::vector<Series> areas;
  for (const Account* account : largest_by(report, activity::kHeld)) {
    if (areas.size() < kColours) {
      areas.push_back(
          {account->name, fmt::format("c{}", areas.size()), {account->held.begin(), account->held.end()}});
      continue;
    }
    if (areas.size() == kColours)
      areas.push_back({"the others", "grey", std::vector<Figure>(account->held.size())});
    std::ranges::transform(account->held, areas.back().values, areas.back().values.begin(),
                           [](double more, Figure sum) { return sum.value_or(0) + more; });
  }
  return time_plot("GPUs held, by account", axis, areas,
                   {series_of(report, "in service", "ink", activity::kInService)});
}

std::string owed_plot(const Report& report) {
  const std::vector<const Account*> accounts = largest_by(report, activity::kOwed);
  std::vector<Bar> bars;
  for (const Account* account : accounts) {
    if (bars.size() == kMostBars) break;
    const double owed = account->use.totals[activity::kOwed];
    bars.push_back({account->name, gpu_hours(account->use.delivered) + " of " + gpu_hours(owed),
                    account->use.delivered, owed});
  }
  return bar_plot(
      fmt::format("GPU-hours delivered (blue) of those owed{}",
                  accounts.size() > kMostBars ? fmt::format(", for the {} owed most", kMostBars) : ""),
      bars);
}

std::string cluster_plots(const Report& report, const TimeAxis& axis) {
  const Series allocated = series_of(report, "allocated", "c0", activity::kAllocated);
  const Series scattered = series_of(report, "on partly used hosts", "c5", activity::kScattered);
  const Series free = series_of(report, "on empty hosts", "grey", &Stretch::mean_free);
  std::string plots =
      time_plot("GPUs held, allocated or not", axis,
                {allocated, rest_of(series_of(report, "unallocated", "c1", activity::kHeld), allocated)},
                {series_of(report, "in service", "ink", activity::kInService)});
  if (report.cluster.mean(activity::kBusy)) {
    const Series busy = series_of(report, "busy", "c2", activity::kBusy);
    const Series timed = series_of(report, "idle", "c1", activity::kTimed);
    plots += time_plot("GPUs held, and really busy", axis,
                       {busy, rest_of(timed, busy),
                        rest_of(series_of(report, "not measured", "grey", activity::kHeld), timed)});
  }
  return plots + time_plot("GPUs free", axis, {scattered, rest_of(free, scattered)}) +
         time_plot("GPUs that jobs waited for", axis,
                   {series_of(report, "asked for", "c3", activity::kWaiting)});
}

std::string goodput_plot(const Report& report) {
  const policy::Goodput goodput = report.jobs.goodput();
  std::vector<Bar> bars;
  for (const PartName& name : kPartNames) {
    if (!report.measures(name.part)) continue;
    const double part = goodput[name.part];
    bars.push_back({std::string(name.words),
                    fmt::format("{} ({})", gpu_hours(part), ratio_text(part / goodput.total())),
                    name.part == policy::Part::kUseful ? part : 0, part});
  }
  return bar_plot("Where the jobs' GPU-hours went", bars);
}

std::string plots(const std::string& figures) { return "<div class=\"plots\">" + figures + "</div>\n"; }

}  // namespace

std::string to_html(const Report& report) {
  const TimeAxis axis = axis_of(report);
  std::string page = std::string(kHead) + element("title", title_of(report)) + "\n<main>";
  if (report.simulation)
    page +=
        element("p", "Simulated: these figures come from a replay, and no job ran on any GPU.", "simulated");
  page += element("h1", title_of(report)) + element("p", join(remarks_of(report), " ")) + summary_of(report);
  page += element("h2", "Accounts") + plots(held_plot(report, axis) + owed_plot(report)) +
          table_of(accounts_grid(report), "There are no accounts.");
  page += element("h2", "The whole cluster") + plots(cluster_plots(report, axis));
  page += element("h2", "Waits") + table_of(waits_grid(report), "No job joined the queue in this period.");
  if (report.jobs.goodput().ratio()) page += element("h2", "Goodput") + plots(goodput_plot(report));
  return page + "</main>\n</html>\n";
}

}  // namespace gpurota::cli::report
