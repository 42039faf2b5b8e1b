// report: who got what in a period, on this cluster or in a replay.
#include <fcntl.h>

#include "base/files.h"
#include "base/text.h"
#include "cli/client.h"
#include "cli/date_time.h"
#include "cli/output.h"
#include "cli/replay/scenario.h"
#include "cli/report/data.h"
#include "cli/report/page.h"
#include "cli/report/words.h"
#include "scheduler/replay/activity.h"

namespace gpurota::cli {

namespace {

using report::Report;

/// `json`, `csv`, `html`, or empty for text.
Result<std::string> chosen_form(const Arguments& arguments) {
  std::string form;
  std::string by_name;
  for (const std::string name : {"json", "csv", "html"}) {
    if (lower_case(arguments.text("--output").value_or("")).ends_with("." + name)) by_name = name;
    if (!arguments.has("--" + name)) continue;
    if (!form.empty()) return refuse("give --{} or --{}, not both", form, name);
    form = name;
  }
  if (form.empty()) form = by_name;
  if (arguments.has("--table") && form != "csv") return refuse("--table goes with --csv");
  return form;
}

/// A duration counts back from `end`.
Result<proto::AskActivity> question_of(const Arguments& arguments, double end) {
  const auto parse = [&](const std::string& text) -> Result<double> {
    if (const auto moment = parse_date_time(std::string(trim(text)))) return *moment;
    if (const auto duration = parse_duration(text)) return end - duration->count();
    return fail("'{}' is neither a duration such as 7d nor a time such as 2031-05-17T09:00", text);
  };
  proto::AskActivity question;
  if (const auto since = TRY(arguments.parsed<double>("--since", parse))) question.set_since(*since);
  if (const auto until = TRY(arguments.parsed<double>("--until", parse))) question.set_until(*until);
  if (question.has_since() && question.has_until() && question.until() <= question.since())
    return refuse("--since must be earlier than --until; a duration counts back from the end");
  question.set_account(arguments.text("--account").value_or(""));
  return question;
}

Result<Report> report_on_cluster(const Arguments& arguments) {
  for (const std::string_view option : {"--policy", "--budgets", "--hosts", "--gpus"}) {
    if (arguments.has(option))
      return refuse("{} is for a replay: name a scenario, or --history FILE", option);
  }
  proto::Request request;
  *request.mutable_activity() = TRY(question_of(arguments, unix_now()));
  const proto::Response response = TRY(TRY(Client::connect()).ask(request, proto::Response::kActivity));
  return report::report_of(response.activity(), request.activity().account(), std::nullopt);
}

Result<Report> report_on_replay(const Arguments& arguments, PolicyChoice policy) {
  const bool from_history = arguments.has("--history");
  if (from_history && arguments.has("SCENARIO")) return refuse("name a scenario or --history FILE, not both");
  TRY(refuse_to_overwrite_input(arguments, "--output"));
  const replay::Scenario scenario = TRY(load_scenario(arguments));
  const proto::AskActivity question = TRY(question_of(arguments, scenario.horizon.count()));
  const proto::Activity activity = TRY(or_refuse(replay::replay_activity(scenario, policy.order, question)));
  hint_at_charge_rates(scenario);
  return report::report_of(
      activity, question.account(),
      report::Simulation{arguments.text(from_history ? "--history" : "SCENARIO").value_or(""),
                         std::string(policy.name), !from_history});
}

Result<int> run_report(const Arguments& arguments) {
  const size_t table = TRY(arguments.choice("--table", report::kCsvTables)).value_or(0);
  const std::string form = TRY(chosen_form(arguments));
  const PolicyChoice policy = TRY(chosen_policy(arguments));
  const bool replays = arguments.has("SCENARIO") || arguments.has("--history");
  const Report figures = TRY(replays ? report_on_replay(arguments, policy) : report_on_cluster(arguments));
  const std::string text = form == "json"   ? report::to_json(figures).dump() + "\n"
                           : form == "csv"  ? report::to_csv(figures, report::kCsvTables[table])
                           : form == "html" ? report::to_html(figures)
                                            : report::to_text(figures);
  const auto path = arguments.text("--output");
  if (!path) {
    print(text);
    return 0;
  }
  const Fd file = TRY(or_refuse(open_file(*path, O_WRONLY | O_CREAT | O_TRUNC, 0666)));
  if (const Result<> written = write_all(file.get(), text); !written) return written.error().within(*path);
  return 0;
}

}  // namespace

Command report_command() {
  return {
      .name = "report",
      .summary = "sum up a period: what accounts were owed and got, occupancy, waits and goodput",
      .options = {{"SCENARIO", "", "report on a replay of this scenario, and not on the cluster"},
                  {"--since", "WHEN",
                   "so long ago, or YYYY-MM-DD[THH:MM] (default: one lookback; all of a replay)"},
                  {"--until", "WHEN", "the same for the period's end (default: now)"},
                  {"-A,--account", "ACCOUNT", "only this account and those below it"},
                  kJsonOption,
                  {"--csv", "", "print one table as CSV"},
                  {"--table", "accounts|waits|intervals|summary", "with --csv: which (default accounts)"},
                  {"--html", "", "print one web page with plots, which needs no other file"},
                  {"-o,--output", "FILE", "write it there; .html, .csv or .json in the name gives the form"},
                  {"--history", "FILE", "report on a replay of what `gpurota history --csv` printed"},
                  {"--budgets", "FILE", "with --history: the budgets to try"},
                  {"--hosts", "N", "with --history: the number of hosts"},
                  {"--gpus", "N", "with --history: the GPUs of each host"},
                  {"--policy", "fair|priority|fair-tree",
                   "the order in which a replay serves jobs (default fair)"}},
      .run = run_report,
      .examples =
          "  gpurota report\n"
          "  gpurota report --since 30d -A vision --html -o vision.html\n"
          "  gpurota report --since 2031-05-01 --until 2031-06-01 --csv > may.csv\n"
          "  gpurota report examples/small-lab --policy fair-tree"};
}

}  // namespace gpurota::cli
