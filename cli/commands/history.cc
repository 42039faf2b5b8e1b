// history: the jobs that have ended, as a table, as JSON, or as the CSV that `simulate` reads.
#include "base/text.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/job/names.h"
#include "cli/output.h"
#include "cli/typed_text.h"
#include "cli/views/job.h"
#include "proto/names.h"
#include "scheduler/json/goodput.h"

namespace gpurota::cli {

namespace {

constexpr std::string_view kCsvHeader =
    "job,submit_s,account,user,class,gpus,min_runtime_s,duration_s,suspend_s,resume_s,"
    "name,state,exit_code,gpu_type,cpus,memory,priority,began_s,ended_s,gpu_seconds,charged_gpu_seconds,"
    "weight,gpu_memory,held_s,busy_s,first_kernel_s\n";

std::string csv_seconds(double seconds) { return fmt::format("{:.3f}", seconds); }

std::string csv_row(const proto::EndedJob& ended) {
  const proto::JobView& job = ended.job();
  const proto::JobSpec& spec = job.spec();
  const proto::GpuTime& time = job.gpu_time();
  const std::vector<std::string> cells{
      std::to_string(job.id()),
      csv_seconds(job.submitted()),
      csv_text(spec.account()),
      csv_text(user_name(job.spec().owner())),
      proto::name_of(spec.job_class()),
      std::to_string(spec.gpus()),
      fmt::format("{}", spec.min_runtime_s()),
      csv_seconds(job.ran_s()),
      csv_seconds(ended.suspend_s()),
      csv_seconds(ended.resume_s()),
      csv_text(spec.name()),
      std::string(proto::name_of(job.state())),
      exit_code_of(job),
      csv_text(spec.gpu_type()),
      spec.has_cpus() ? fmt::format("{}", spec.cpus()) : "",
      spec.has_memory_bytes() ? std::to_string(spec.memory_bytes()) : "",
      std::to_string(spec.priority()),
      ended.began() != 0 ? csv_seconds(ended.began()) : "",
      csv_seconds(job.ended()),
      csv_seconds(ended.gpu_seconds()),
      csv_seconds(ended.charged_gpu_seconds()),
      spec.share_gpu() ? std::to_string(spec.weight()) : "",
      spec.gpu_memory_bytes() > 0 ? std::to_string(spec.gpu_memory_bytes()) : "",
      csv_seconds(time.held_s()),
      time.has_busy_s() ? csv_seconds(time.busy_s()) : "",
      time.has_first_kernel_s() ? csv_seconds(time.first_kernel_s()) : ""};
  return join(cells, ",") + "\n";
}

Json ended_json(const proto::EndedJob& ended) {
  auto members = std::get<Json::Object>(job_json(ended.job()).value());
  members.emplace_back("began", or_null(ended.began()));
  members.emplace_back("gpu_seconds", ended.gpu_seconds());
  members.emplace_back("charged_gpu_seconds", ended.charged_gpu_seconds());
  members.emplace_back("suspend_s", ended.suspend_s());
  members.emplace_back("resume_s", ended.resume_s());
  return members;
}

std::vector<std::string> table_row(const proto::EndedJob& ended) {
  const proto::JobView& job = ended.job();
  return {label_of(job),
          job.spec().name(),
          user_name(job.spec().owner()),
          job.spec().account(),
          std::string(proto::name_of(job.state())),
          exit_code_of(job),
          gpus_of(job),
          ended.began() != 0 ? format_duration(Seconds(ended.began() - job.submitted())) : "",
          format_duration(Seconds(job.ran_s())),
          job.gpu_time().has_busy_s() ? format_duration(Seconds(job.gpu_time().busy_s())) : "",
          ratio_text(goodput_from(job.goodput()).ratio()),
          gpu_hours(ended.charged_gpu_seconds()),
          format_time(job.ended())};
}

Result<int> history(const Arguments& arguments) {
  const bool as_csv = arguments.has("--csv");
  const bool as_json = arguments.has("--json");
  if (as_csv && as_json) return refuse("give --csv or --json, not both");
  proto::Request request;
  proto::ListHistory& filter = *request.mutable_list_history();
  filter.set_account(arguments.text("--account").value_or(""));
  filter.set_user(arguments.text("--user").value_or(""));
  if (const auto span = TRY(arguments.duration("--since"))) filter.set_since(unix_now() - span->count());
  filter.set_with_stints(as_json);

  Client client = TRY(Client::connect());
  std::string csv(kCsvHeader);
  bool found = false;
  Json::Array items;
  Table table({">JOB", "NAME", "USER", "ACCOUNT", "STATE", ">EXIT", ">GPUS", ">WAITED", ">RAN", ">BUSY",
               ">GOODPUT", ">GPU-HOURS", "ENDED"});
  do {
    const proto::History page = TRY(client.ask(request, proto::Response::kHistory)).history();
    found = found || !page.jobs().empty();
    for (const proto::EndedJob& ended : page.jobs()) {
      if (as_csv) csv += csv_row(ended);
      if (as_json) items.push_back(ended_json(ended));
      if (!as_csv && !as_json) table.add(table_row(ended));
    }
    filter.set_after(page.next());
  } while (filter.after() != 0);

  if (!found && !(filter.account() + filter.user()).empty())
    print_hint("no ended job matches; check the spelling of the name");
  if (as_json) {
    print_items(std::move(items));
  } else {
    print(as_csv ? csv : table.render());
  }
  return 0;
}

}  // namespace

Command history_command() {
  return {.name = "history",
          .summary = "list the jobs that have ended, and what they were charged",
          .options = {{"-A,--account", "ACCOUNT", "only this account and those below it"},
                      {"-u,--user", "USER", "only this user's jobs"},
                      {"--since", "D", "only jobs that ended within this time, such as 7d"},
                      {"--csv", "", "print CSV, which `simulate` can replay"},
                      kJsonOption},
          .run = history,
          .examples =
              "  gpurota history -u $USER --since 7d\n"
              "  gpurota history -A vision --csv > history.csv"};
}

}  // namespace gpurota::cli
