// The files that people write.

#include <algorithm>
#include <map>

#include "base/settings/file.h"
#include "base/text.h"
#include "cli/job/file.h"
#include "cli/job/spec.h"
#include "proto/replicas.h"
#include "scheduler/budgets/format.h"
#include "scheduler/budgets/parse.h"
#include "scheduler/replay/csv.h"
#include "scheduler/replay/outages.h"
#include "scheduler/replay/scenario.h"
#include "tests/fuzz/target.h"

namespace gpurota::fuzz {
namespace {

constexpr const char* kBudgets = R"(version = 1
revision = 3
lookback = "36h"
charge_rates = { h100 = 2.5 }
[accounts.lab]
share = 2
managers = ["ann", "@leads"] # a.b
why = """a "b"
c"""
[accounts."lab/a"]
share = 0.5
users = ['bo']
cap_gpu_hours = 1e3
grants = [{ share = 1, until = 2030-01-31 }, { cap_gpu_hours = 5, until = 9999-12-31T18:00:00-02:00 }]
)";

constexpr const char* kJobFile = R"(version = 1
name = "serve"
min_runtime = "1h"
deadline = 2131-05-17T09:00:00Z
after = [1, "2"]
env = { A = "\u0041", "B\u0001" = 2 }
[groups.decode]
command = ["/bin/sh", "-c", "true\u0001"]
replicas = 2
gpus = "h100:2"
cpus = 1.5
mem = "2G"
signal = "usr1"
share_gpu = true
)";

constexpr const char* kTrace =
    "job,submit_s,account,user,class,gpus,min_runtime_s,duration_s,suspend_s,resume_s,weight\n"
    "2,5.5,lab/a,bo,batch,2,600,1e3,1,2,\n\"a,\"\"b\",0,LAB/a,bo,debug,1,0,9,0,0,50\r\n";

bool refused_with_place(const Error& error, std::string_view file) {
  expect(error.message.starts_with(fmt::format("{}:", file)), "a refusal names its file");
  return false;
}

bool budgets(const std::string& text) {
  const auto file = parse_budgets_file(text, "file");
  if (!file) return refused_with_place(file.error(), "file");
  for (const auto& [path, account] : file->budgets.accounts) {
    expect(account.share >= 0 && account.share <= 1e12, "a share is finite");
    expect(parent_account(path).empty() || file->budgets.accounts.contains(parent_account(path)),
           "every account has its parent");
  }
  const auto again = parse_budgets_file(format_budgets(file->budgets, 7), "again");
  expect(again && again->budgets == file->budgets && again->revision == 7, "what is shown reads back");
  return true;
}

bool job_file(const std::string& text) {
  cli::Arguments::Values no_flags;
  for (const cli::Option& option : cli::job_options())
    no_flags[std::string(option.names.substr(option.names.rfind(',') + 1))];
  const auto file = cli::parse_job_file(text, "file", {no_flags, {}});
  if (!file) {
    expect(file.error().os_code == cli::kRefusal, "a mistake is the user's");
    return false;
  }
  expect(!file->request.groups().empty(), "a job has a group");
  for (const auto& group : file->request.groups()) {
    const proto::JobSpec& spec = group.spec();
    expect(group.replicas() >= 1 && group.replicas() <= proto::kMostReplicas, "a group has replicas");
    expect(file->lines.contains(group.name()), "a group has a line");
    expect(!spec.argv().empty() && !has_nul(join(spec.argv(), "") + join(spec.environment(), "")),
           "the command and its environment can be given to execve");
  }
  return true;
}

using Values = std::map<std::string, settings::Words>;

settings::Fields fields_for(Values& values) {
  using settings::Kind;
  settings::Fields fields;
  for (const auto& [name, kind] : {std::pair("name", Kind::kText), std::pair("state-dir", Kind::kPath),
                                   std::pair("job-env", Kind::kList)}) {
    settings::Words& words = values[name] = {""};
    const auto set = [&words](const settings::Words& given) {
      words = given;
      return Result<>();
    };
    fields.push_back({name, kind, "", set, [&words] { return words; }});
  }
  return fields;
}

bool configuration(const std::string& text) {
  Values values;
  const settings::Fields fields = fields_for(values);
  const std::string path = file_with(text);
  if (const auto read = settings::read_config_file(path, fields); !read)
    return refused_with_place(read.error(), path);
  expect(values["state-dir"].at(0).empty() || values["state-dir"][0].starts_with('/'), "paths are absolute");
  Values again;
  expect(settings::read_config_file(file_with(settings::format_config(fields)), fields_for(again)) &&
             again == values,
         "what is printed reads back");
  return true;
}

bool csv(const std::string& text) {
  const auto table = replay::parse_csv(text, "key", "file");
  if (!table) return refused_with_place(table.error(), "file");
  std::string written = "key\n";
  for (const replay::CsvRow& row : table->rows) {
    for (const std::string& cell : row.cells) written += replay::csv_cell(cell) + ",";
    written.back() = '\n';
  }
  const auto again = replay::parse_csv(written, "key", "again");
  const auto same = [](const replay::CsvRow& a, const replay::CsvRow& b) { return a.cells == b.cells; };
  expect(again &&
             std::equal(table->rows.begin(), table->rows.end(), again->rows.begin(), again->rows.end(), same),
         "what is written reads back");
  return true;
}

bool trace(const std::string& text) {
  const auto jobs = replay::parse_trace(text, "file");
  if (!jobs) return refused_with_place(jobs.error(), "file");
  policy::JobSpec last;
  for (const replay::TraceJob& job : *jobs) {
    expect(job.spec.id == last.id + 1 && job.spec.submitted >= last.submitted, "jobs are in order");
    expect(job.spec.gpus >= 1 && job.duration >= Seconds(0) && job.duration <= Seconds(1e10),
           "a job can be replayed");
    last = job.spec;
  }
  return true;
}

bool scenario(const std::string& text) {
  file_with(kBudgets, "budgets.toml");
  file_with(kTrace, "jobs.csv");
  file_with(text, "scenario.toml");
  const auto loaded = replay::load_scenario(scratch());
  if (!loaded) return false;
  expect(loaded->hosts <= replay::kMostHosts && loaded->gpus() >= 2, "the cluster has room for its jobs");
  expect(loaded->scored_from >= Seconds(0) && loaded->scored_from < loaded->horizon, "some time is scored");
  return true;
}

bool fault_trace(const std::string& text) {
  const auto outages = replay::parse_outages(text);
  if (!outages) return false;
  policy::Time last{};
  for (const replay::Outage& outage : outages->all) {
    expect(outage.host >= 0 && outage.host < outages->hosts, "an outage is of a known host");
    expect(last <= outage.from && outage.from <= outage.to && outage.to <= outages->horizon,
           "outages are in order, and within the trace");
    last = outage.from;
  }
  return true;
}

}  // namespace

Targets file_targets() {
  return {
      {"budgets", budgets, {kBudgets, "accounts.a.share = 1"}},
      {"job_file", job_file, {kJobFile, "command = 'true'", "[[groups]]\nname = 'a'\ncommand = 'true'"}},
      {"configuration",
       configuration,
       {"version = 1\nname = 'a'\nState-Dir = \"b\\n\"\njob_env = [1, true]"}},
      {"csv", csv, {"title\nKey;b\n1;\"x;\"\"y\r\nz\"\n\n", "\xEF\xBB\xBFkey\tb\r1\t2"}},
      {"trace", trace, {kTrace}},
      {"scenario", scenario, {"version = 1\nhosts = 2\ngpus_per_host = 8\nduration_s = 1e4\nwarmup_s = 60"}},
      {"fault_trace",
       fault_trace,
       {R"([{"node_id":"a","event_time":1.5,"event_type":"fault_start"},)"
        R"({"node_id":7,"event_time":1,"event_type":"fault_start"},)"
        R"({"node_id":"a","event_time":2,"event_type":"fault_end"}])"}},
  };
}

}  // namespace gpurota::fuzz
