// cancel, suspend and resume: the owner's requests.
#include <algorithm>
#include <array>
#include <functional>

#include "cli/client.h"
#include "cli/command.h"
#include "cli/job/names.h"
#include "cli/output.h"
#include "cli/views/image.h"
#include "cli/views/job.h"
#include "proto/names.h"

namespace gpurota::cli {

namespace {

int report(const Arguments& arguments, const proto::JobView& job) {
  if (arguments.has("--json")) {
    print_json(job_json(job));
  } else {
    print_line(describe_state(job));
  }
  return 0;
}

/// `ids` are one job, or some members of an array. Gives the job, or the array.
Result<proto::JobView> cancel_named(Client& client, const std::vector<uint64_t>& ids) {
  proto::JobView job;
  // From the last, so that none starts in the place of one that has just gone.
  for (auto id = ids.rbegin(); id != ids.rend(); ++id) job = TRY(client.cancel(*id));
  if (ids.size() == 1) return job;
  return client.show(job.spec().array().job());
}

Result<int> cancel(const Arguments& arguments) {
  std::vector<std::vector<uint64_t>> named;
  for (const std::string& name : arguments.all(kJobArgument.names)) named.push_back(TRY(named_jobs(name)));
  if (named.empty()) return refuse("JOB is required; see `gpurota cancel --help`");
  Client client = TRY(Client::connect());
  if (named.size() == 1) return report(arguments, TRY(cancel_named(client, named.front())));

  // The newest first, for the same reason.
  std::ranges::sort(named, std::greater());
  int code = 0;
  Json::Array items;
  for (const std::vector<uint64_t>& ids : named) {
    const auto job = cancel_named(client, ids);
    if (!job) {
      if (job.error().os_code != kRefusal) return job.error();
      print_hint(job.error().message);
      code = proto::kExitRefused;
    } else if (arguments.has("--json")) {
      items.push_back(job_json(*job));
    } else {
      print_line(describe_state(*job));
    }
  }
  if (arguments.has("--json")) print_items(std::move(items));
  return code;
}

Result<int> suspend(const Arguments& arguments) {
  constexpr std::array kStates{proto::STATE_PAUSED, proto::STATE_PARKED, proto::STATE_STORED};
  const uint64_t id = TRY(named_job(arguments));
  const auto chosen = TRY(arguments.choice("--to", {"paused", "parked", "stored"}));
  const proto::JobState to = chosen ? kStates[*chosen] : proto::STATE_PARKED;
  return report(arguments, TRY(TRY(Client::connect()).suspend(id, to, ProgressHints(id, Seconds(1)))));
}

Result<int> resume(const Arguments& arguments) {
  const uint64_t id = TRY(named_job(arguments));
  const proto::JobView job = TRY(TRY(Client::connect()).resume(id));
  if (arguments.has("--json") || job.state() == proto::STATE_RUNNING) return report(arguments, job);
  // Its state and its reason are still those of the suspension.
  print_line(fmt::format("job {} will go on at its next turn", id));
  return 0;
}

}  // namespace

Command cancel_command() {
  return {.name = "cancel",
          .summary = "end jobs, arrays, or some of their members",
          .options = {{kJobArgument.names, "", "the jobs' ids", Option::kRepeated}, kJsonOption},
          .run = cancel,
          .examples =
              "  gpurota cancel 41 42\n"
              "  gpurota cancel '7_[10-19]'"};
}

Command suspend_command() {
  return {.name = "suspend",
          .summary = "stop a job with its state intact, until `resume`",
          .options = {kJobArgument,
                      {"--to", "paused|parked|stored",
                       "paused (keeps its GPUs), parked (default; frees them) or stored (frees the host)"},
                      kJsonOption},
          .run = suspend,
          .examples =
              "  gpurota suspend 41\n"
              "  gpurota suspend 41 --to stored"};
}

Command resume_command() {
  return {.name = "resume",
          .summary = "return a suspended job to the queue",
          .options = {kJobArgument, kJsonOption},
          .run = resume,
          .examples = "  gpurota resume 41"};
}

}  // namespace gpurota::cli
