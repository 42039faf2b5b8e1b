// queue, show, logs and wait: the commands that look at jobs.
#include "base/text.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/job/names.h"
#include "cli/job/queries.h"
#include "cli/logs/job_logs.h"
#include "cli/output.h"
#include "cli/views/job.h"
#include "cli/views/queue.h"
#include "proto/names.h"
#include "scheduler/budgets/names.h"

namespace gpurota::cli {

namespace {

bool is_wanted(const Arguments& arguments, const proto::JobView& job) {
  if (arguments.has("--me") && !is_mine(job)) return false;
  if (const auto user = arguments.text("--user"); user && *user != user_name(job.spec().owner()))
    return false;
  const auto wanted = arguments.text("--account");
  if (!wanted) return true;
  const std::string account = lower_case(job.spec().account());
  return account == lower_case(*wanted) || is_below(account, lower_case(*wanted));
}

Result<int> queue(const Arguments& arguments) {
  Client client = TRY(Client::connect());
  std::vector<proto::JobView> jobs = TRY(list_jobs(client));
  std::erase_if(jobs, [&](const proto::JobView& job) { return !is_wanted(arguments, job); });
  if (arguments.has("--json")) {
    print_items(Json::array_of(jobs, job_json));
  } else {
    print_queue(jobs);
  }
  return 0;
}

Result<int> show(const Arguments& arguments) {
  const uint64_t id = TRY(named_job(arguments));
  const proto::JobView job = TRY(TRY(Client::connect()).show(id));
  if (arguments.has("--json")) {
    print_json(job_json(job));
  } else {
    print_job(job);
  }
  return 0;
}

Result<int> logs(const Arguments& arguments) {
  const uint64_t id = TRY(named_job(arguments));
  const bool follow = arguments.has("--follow");
  const bool as_json = arguments.has("--json");
  Client client = TRY(Client::connect());
  proto::JobView job = TRY(client.show(id, follow ? kLasting : kBrief));
  if (job.has_array()) {
    return refuse("job {0} is an array, and each member has a log; name one, such as {0}_{1}", id,
                  job.array().shape().indices(0).first());
  }
  const std::string path = job.spec().output();
  if (path.empty() && job.replicas().empty()) return refuse("the log of job {} is for its owner to read", id);
  std::string text;
  JobLogs log(job, [&](std::string_view piece) {
    if (as_json) text += piece;
    return as_json ? Result<>() : print_log(piece);
  });
  if (follow) job = TRY(client.wait(id, [&] { return log.poll(); }));
  TRY(log.finish(job, follow ? kFollowersPatience : kBrief.outage));
  if (!log.found()) {
    if (!job.stints().empty() && !path.empty())
      return refuse("the log {} was removed from {}", path, job.host());
    print_hint(fmt::format("there is no log: {}", describe_state(job)));
  }
  if (as_json)
    print_json(Json::Object{{"id", std::to_string(id)}, {"output", or_null(path)}, {"text", text}});
  return 0;
}

Result<int> wait(const Arguments& arguments) {
  const uint64_t id = TRY(named_job(arguments));
  const proto::JobView job = TRY(TRY(Client::connect()).wait(id));
  if (arguments.has("--json")) print_json(job_json(job));
  return report_end(job);
}

}  // namespace

Command queue_command() {
  return {.name = "queue",
          .summary = "list the jobs that have not ended",
          .options = {{"--me", "", "only your own"},
                      {"-u,--user", "USER", "only this user's jobs"},
                      {"-A,--account", "ACCOUNT", "only this account and those below it"},
                      kJsonOption},
          .run = queue,
          .examples =
              "  gpurota queue\n"
              "  gpurota queue -A vision\n"
              "  gpurota queue --me --json"};
}

Command show_command() {
  return {.name = "show",
          .summary = "describe a job and its stints",
          .options = {kJobArgument, kJsonOption},
          .run = show,
          .examples =
              "  gpurota show 41\n"
              "  gpurota show 41 --json"};
}

Command logs_command() {
  return {.name = "logs",
          .summary = "print a job's output",
          .options = {kJobArgument, {"-f,--follow", "", "go on until the job has ended"}, kJsonOption},
          .run = logs,
          .examples =
              "  gpurota logs -f 41\n"
              "  gpurota logs 41 | tail"};
}

Command wait_command() {
  return {.name = "wait",
          .summary = "wait for a job to end, and exit as it did",
          .options = {kJobArgument, kJsonOption},
          .run = wait,
          .examples = "  gpurota wait 41 && gpurota submit -- python evaluate.py"};
}

}  // namespace gpurota::cli
