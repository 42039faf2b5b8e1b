// submit and run.
#include <optional>
#include <string>
#include <vector>

#include "cli/client.h"
#include "cli/command.h"
#include "cli/interrupts.h"
#include "cli/job/file.h"
#include "cli/job/queries.h"
#include "cli/job/spec.h"
#include "cli/logs/follower.h"
#include "cli/logs/job_logs.h"
#include "cli/output.h"
#include "cli/terminal/session.h"
#include "cli/views/explanation.h"
#include "cli/views/image.h"
#include "cli/views/job.h"
#include "proto/arrays.h"
#include "proto/names.h"

namespace gpurota::cli {

namespace {

constexpr Option kParsable{"--parsable", "", "print only the job's id"};
constexpr Option kDryRun{"--dry-run", "",
                         "say how long it would wait and what it would cost; submit nothing"};
constexpr Option kFile{"-f,--file", "FILE",
                       "a job file, in place of a command; other options go before its own"};
constexpr Option kArray{"-a,--array", "INDICES",
                        "one job for each index: 0-9, 1,5,7 or 0-90:10; 0-99%4 runs at most 4 at once"};
/// How long `run` waits in silence for its job to start.
constexpr Seconds kQuietWait{3};
constexpr Seconds kProgressGap{5};

/// One job, or the groups of a file.
struct Order {
  proto::JobSpec spec;
  std::optional<JobFile> file;

  Result<proto::Submitted> submit(Client& client, Patience patience,
                                  const Client::Meanwhile& meanwhile) const {
    if (!file) return client.submit(spec, patience, meanwhile);
    auto submitted = client.submit(file->request, patience, meanwhile);
    if (!submitted) return file->locate(submitted.error());
    return submitted;
  }

  [[nodiscard]] std::vector<proto::LogPlace> ends_of_logs() const {
    if (!file) return ends_of_possible_logs(spec.output());
    std::vector<proto::LogPlace> ends;
    for (const auto& group : file->request.groups()) {
      const std::string& pattern = group.spec().output();
      for (auto& end : ends_of_possible_logs(pattern.empty() ? "gpurota-%j.out" : pattern))
        ends.push_back(std::move(end));
    }
    return ends;
  }
};

Result<Order> read_order(const Arguments& arguments) {
  const auto path = arguments.text("--file");
  if (path && !arguments.program().empty()) return refuse("give -f or a command, not both");
  if (path) return Order{.file = TRY(read_job_file(*path, arguments))};
  if (arguments.program().empty())
    return refuse("the command to run is missing; give it after --, or a job file with -f; see --help");
  return Order{.spec = TRY(read_job_spec(arguments))};
}

Json group_json(const proto::SubmitGroups::Group& group) {
  const proto::JobSpec& spec = group.spec();
  return Json::Object{{"name", group.name()},
                      {"replicas", group.replicas()},
                      {"gpus", spec.has_gpus() ? spec.gpus() : 1},
                      {"gpu_type", or_null(spec.gpu_type())},
                      {"min_runtime_s", if_known(spec.has_min_runtime_s(), spec.min_runtime_s())},
                      {"retries", if_known(spec.has_retries(), spec.retries())},
                      {"command", Json::array_of(spec.argv())}};
}

int describe_file(const JobFile& file, bool as_json) {
  Table table({"GROUP", ">REPLICAS", ">GPUS", "TYPE", "COMMAND"});
  for (const auto& group : file.request.groups()) {
    const proto::JobSpec& spec = group.spec();
    table.add({group.name(), std::to_string(group.replicas()),
               std::to_string(spec.has_gpus() ? spec.gpus() : 1), spec.gpu_type(),
               shell_words({spec.argv().begin(), spec.argv().end()})});
  }
  if (as_json) {
    print_items(Json::array_of(file.request.groups(), group_json));
  } else {
    table.print();
  }
  print_hint("this was a dry run: the file was read, but not compared with the cluster");
  return 0;
}

void print_notes(const proto::Submitted& submitted) {
  for (const std::string& note : submitted.notes()) print_hint(note);
}

Result<int> dry_run(Client& client, const proto::JobSpec& spec, const std::optional<proto::ArrayShape>& array,
                    bool as_json) {
  proto::Request request;
  *request.mutable_preview()->mutable_spec() = spec;
  if (array) *request.mutable_preview()->mutable_array() = *array;
  print_explanation(TRY(client.ask(std::move(request), proto::Response::kExplanation)).explanation(),
                    as_json);
  print_hint("this was a dry run: nothing was submitted");
  return 0;
}

Result<int> submit(const Arguments& arguments) {
  const auto array = TRY(arguments.parsed<proto::ArrayShape>("--array", proto::parse_array));
  if (array && arguments.has("--file")) return refuse("a job file cannot be an array; give it replicas");
  Order order = TRY(read_order(arguments));
  if (array && !arguments.has("--output")) order.spec.clear_output();
  if (order.file && arguments.has("--dry-run")) return describe_file(*order.file, arguments.has("--json"));
  Client client = TRY(Client::connect());
  if (arguments.has("--dry-run")) return dry_run(client, order.spec, array, arguments.has("--json"));
  const proto::Submitted submitted =
      TRY(array ? client.submit_array(order.spec, *array) : order.submit(client, kBrief, {}));
  const proto::JobView& job = submitted.job();
  if (arguments.has("--parsable")) {
    print_line(std::to_string(job.id()));
  } else if (arguments.has("--json")) {
    print_json(job_json(job));
  } else if (array) {
    print_line(fmt::format("submitted job {0}, the array {0}_[{1}]", job.id(),
                           proto::format_ranges(array->indices(), array->limit())));
  } else {
    print_line(fmt::format("submitted job {}", job.id()));
  }
  print_notes(submitted);
  return 0;
}

/// Stops a wait at the user's second Ctrl-C. The first asks for a cancel, which has to be seen through.
Result<> unless_insisting() {
  if (interrupt_count() > 1) return Error{"interrupted", EINTR};
  return {};
}

void say_if_waiting(uint64_t id) {
  const auto job = glance_at(id);
  if (job && job->state() == proto::STATE_PENDING) print_hint(describe_state(*job));
}

Result<int> cancel_attached(Client& client, uint64_t id, JobLogs& log) {
  print_hint(fmt::format("cancelling job {}; Ctrl-C again leaves without waiting for it", id));
  const auto job = client.cancel(id, [&] {
    (void)log.poll();
    return unless_insisting();
  });
  if (job) (void)log.finish(*job, kBrief.outage);
  if (job) return report_end(*job);
  if (job.error().os_code == EINTR) return proto::kExitCancelled;
  return job.error().within(fmt::format("job {} may still be running", id));
}

Result<int> run(const Arguments& arguments) {
  const Order order = TRY(read_order(arguments));
  Client client = TRY(Client::connect());
  const auto earlier_output = order.ends_of_logs();
  catch_interrupts();
  const auto submitted = order.submit(client, kLasting, unless_insisting);
  if (!submitted && submitted.error().os_code == EINTR) {
    print_hint("interrupted before an answer came; look for the job in `gpurota queue`");
    return proto::kExitCancelled;
  }
  if (!submitted) return submitted.error();
  const uint64_t id = submitted->job().id();
  if (arguments.has("--parsable")) print_line(std::to_string(id));
  print_notes(*submitted);
  if (order.spec.has_terminal() && interrupt_count() == 0) return join_terminal(id, Joining::kSubmitted);

  JobLogs log(submitted->job(), print_log);
  log.skip_earlier_output(earlier_output);
  std::optional<Seconds> speak_at = monotonic_now() + kQuietWait;
  ProgressHints hint_at_progress(id, kProgressGap);
  const auto job = client.wait(id, [&]() -> Result<> {
    if (interrupt_count() > 0) return Error{"interrupted", EINTR};
    if (speak_at && monotonic_now() > *speak_at) {
      speak_at.reset();
      say_if_waiting(id);
    }
    TRY(hint_at_progress());
    return log.poll();
  });
  // As in any pipeline, a job whose reader has gone is ended.
  if (!job && (interrupt_count() > 0 || output_failed())) return cancel_attached(client, id, log);
  if (!job) return job.error().within(fmt::format("lost sight of job {}", id));
  if (auto printed = log.finish(*job, kFollowersPatience); !printed && !output_failed())
    print_hint(printed.error().message);
  return report_end(*job);
}

std::vector<Option> job_options_and(std::initializer_list<Option> more) {
  std::vector<Option> options = job_options();
  options.insert(options.end(), more);
  return options;
}

}  // namespace

Command submit_command() {
  return {.name = "submit",
          .summary = "queue a job",
          .options = job_options_and({kArray, kFile, kParsable, kJsonOption, kDryRun}),
          .run = submit,
          .takes_program = true,
          .program_is_optional = true,
          .examples =
              "  gpurota submit -G 2 --min-runtime 2h --retries 3 -- python train.py\n"
              "  gpurota submit --array 0-99%4 -- sh -c 'python train.py --seed $GPUROTA_ARRAY_TASK_ID'\n"
              "  gpurota submit --after 41,42 -- python evaluate.py\n"
              "  gpurota submit -f job.toml"};
}

Command run_command() {
  return {.name = "run",
          .summary = "queue a job, show its output and exit as it does; Ctrl-C cancels it",
          .options = job_options_and({kFile, {"--parsable", "", "print the job's id before its output"}}),
          .run = run,
          .takes_program = true,
          .program_is_optional = true,
          .examples =
              "  gpurota run -- nvidia-smi\n"
              "  gpurota run --class debug -G 2 -- python train.py"};
}

}  // namespace gpurota::cli
