#include "cli/job/spec.h"

#include <sys/stat.h>

#include <cmath>
#include <csignal>
#include <cstring>

#include "base/files.h"
#include "base/process.h"
#include "base/spelling.h"
#include "base/text.h"
#include "cli/brackets.h"
#include "cli/date_time.h"
#include "cli/job/checks.h"
#include "cli/job/names.h"
#include "cli/output.h"
#include "cli/terminal/console.h"

namespace gpurota::cli {

namespace {

constexpr std::string_view kDefaultLog = "gpurota-%j.out";
constexpr int64_t kMostRetries = 1'000'000;

Result<> read_gpus(std::string_view text, proto::JobSpec& spec) {
  const size_t colon = text.rfind(':');
  const auto count = parse_number<uint32_t>(text.substr(colon + 1));
  if (!count || colon == 0) return refuse("--gpus: '{}' is not N or TYPE:N, such as 2 or h100:4", text);
  spec.set_gpus(*count);
  if (colon != std::string_view::npos) spec.set_gpu_type(lower_case(text.substr(0, colon)));
  return {};
}

Result<double> parse_cpus(const std::string& text) {
  const auto cpus = parse_number<double>(text);
  if (!cpus || !std::isfinite(*cpus) || *cpus <= 0) return fail("'{}' is not a number above 0", text);
  return *cpus;
}

Result<> read_resources(const Arguments& arguments, proto::JobSpec& spec) {
  if (const auto gpus = arguments.text("--gpus")) TRY(read_gpus(*gpus, spec));
  if (const auto cpus = TRY(arguments.parsed<double>("--cpus-per-task", parse_cpus))) spec.set_cpus(*cpus);
  if (const auto memory = TRY(arguments.size("--mem"))) {
    if (memory->count == 0)
      return refuse("--mem: a job cannot run in no memory; leave it out for the default");
    spec.set_memory_bytes(memory->count);
  }
  spec.set_host(arguments.text("--nodelist").value_or(""));
  spec.set_same(lower_case(trim(arguments.text("--same").value_or(""))));
  return {};
}

Result<> read_scheduling(const Arguments& arguments, proto::JobSpec& spec) {
  spec.set_account(arguments.text("--account").value_or(""));
  const auto job_class = TRY(arguments.choice("--class", {"batch", "debug", "serve", "interactive"}));
  spec.set_job_class(static_cast<proto::JobClass>(job_class.value_or(0)));
  if (const auto window = TRY(arguments.duration("--min-runtime"))) spec.set_min_runtime_s(window->count());
  spec.set_time_limit_s(TRY(arguments.duration("--time", BareNumber::kMinutes)).value_or(Seconds()).count());
  const auto priority = TRY(arguments.integer("--priority", INT32_MIN, INT32_MAX));
  spec.set_priority(static_cast<int32_t>(priority.value_or(0)));
  const auto from_now = [](const std::string& text) { return parse_deadline(text, unix_now()); };
  spec.set_deadline(TRY(arguments.parsed<double>("--deadline", from_now)).value_or(0));

  const auto on_preempt = TRY(arguments.choice("--on-preempt", {"suspend", "requeue", "cancel"}));
  spec.set_on_preempt(static_cast<proto::OnPreempt>(on_preempt.value_or(0)));
  if (const auto signal = TRY(arguments.parsed<int>("--signal", parse_signal))) spec.set_signal(*signal);
  if (const auto grace = TRY(arguments.duration("--grace"))) spec.set_grace_s(grace->count());
  spec.set_checkpoint_every_s(TRY(arguments.duration("--checkpoint-every")).value_or(Seconds(0)).count());
  if (const auto retries = TRY(arguments.integer("--retries", 0, kMostRetries)))
    spec.set_retries(static_cast<uint32_t>(*retries));
  spec.set_rewind_files(arguments.has("--rewind-files"));
  return {};
}

/// The leader says which of these go together.
Result<> read_sharing(const Arguments& arguments, proto::JobSpec& spec) {
  spec.set_share_gpu(arguments.has("--share-gpu"));
  if (const auto memory = TRY(arguments.size("--gpu-memory"))) {
    if (*memory < mebibytes(1))
      return refuse("--gpu-memory: {} is too little for any GPU program; write a size such as 20G",
                    format_size(*memory));
    spec.set_gpu_memory_bytes(memory->count);
  }
  if (const auto weight = TRY(arguments.integer("--weight", 1, 100)))
    spec.set_weight(static_cast<uint32_t>(*weight));
  return {};
}

Result<> read_interaction(const Arguments& arguments, proto::JobSpec& spec) {
  if (const auto idle = TRY(arguments.duration("--idle"))) spec.set_idle_s(idle->count());
  if (!arguments.has("--pty")) return {};
  *spec.mutable_terminal() = console_size();
  spec.set_output("/dev/null");
  return {};
}

Result<std::vector<std::string_view>> names_after(std::string_view list) {
  std::vector<std::string_view> parts = split_outside_brackets(list, ",:");
  if (trim(parts.front()) == "afterok" && parts.size() > 1) {
    parts.erase(parts.begin());
  } else if (trim(parts.front()).starts_with("after") && parts.size() > 1) {
    return refuse("there is no {}; a job can only start after others have completed, as with afterok",
                  in_quotes(trim(parts.front())));
  }
  std::vector<std::string_view> names;
  for (const std::string_view part : parts) {
    const std::vector<std::string_view> words = split(part, " \t\n");
    // An empty variable in a script must not let the job start too soon.
    if (words.empty())
      return parts.size() == 1 ? refuse("no job is named")
                               : refuse("a job is missing from {}", in_quotes(list));
    names.insert(names.end(), words.begin(), words.end());
  }
  return names;
}

Result<> read_after(const Arguments& arguments, proto::JobSpec& spec) {
  for (const std::string& list : arguments.all("--after")) {
    const auto names = names_after(list);
    if (!names) return names.error().within("--after");
    for (const std::string_view name : *names) {
      const auto ids = named_jobs(name);
      if (!ids) return ids.error().within("--after");
      spec.mutable_after()->Add(ids->begin(), ids->end());
    }
  }
  return {};
}

}  // namespace

std::vector<Option> job_options() {
  return {
      {"-G,--gpus", "[TYPE:]N", "GPUs in all (default 1)"},
      {"-c,--cpus-per-task", "CPUS", "CPUs (default: in proportion to its GPUs)"},
      {"--mem", "SIZE", "host memory (default: in proportion to its GPUs)"},
      {"-A,--account", "ACCOUNT", "the account to charge (default: your only one)"},
      {"-J,--job-name", "NAME", "a name (default: the command's)"},
      {"-o,--output", "FILE", "the log, appended to; %j is the id, %x the name (default gpurota-%j.out)"},
      {"-t,--time", "LIMIT", "running time over all stints; a bare number is minutes (default: none)"},
      {"-w,--nodelist", "HOST", "run only on this host"},
      {"--same", "LABEL", "keep all of its hosts in one domain, rack or other host label"},
      {"--min-runtime", "D", "the protected window, up to 8h; 0 is free and unprotected (default for batch)"},
      {"--class", "batch|debug|serve|interactive",
       "batch (default); debug, a quick try on up to 2 GPUs; interactive, which gives its GPUs back when "
       "idle; "
       "or serve, which shares its GPUs and goes first on them"},
      {"--idle", "D", "park an interactive job that has used no GPU for this long; 0 is never (default 10m)"},
      {"--pty", "", "give it a terminal; it then has a log only with -o"},
      {"--share-gpu", "", "take turns with other such jobs on the same GPUs; needs --gpu-memory"},
      {"--gpu-memory", "SIZE", "the most that it may have on each GPU (default: no limit)"},
      {"--weight", "W", "the percent of a shared GPU that it is guaranteed and pays for (default 50)"},
      {"--priority", "N", "orders your own jobs; higher goes first (default 0)"},
      {"--after", "JOB", "start only once these jobs or arrays have completed: 41, or 41,42"},
      {"--deadline", "WHEN", "when it should have ended: a duration, or YYYY-MM-DD[THH:MM]"},
      {"--on-preempt", "suspend|requeue|cancel",
       "what becomes of it when it must give way (default suspend)"},
      {"--signal", "SIG", "the warning before it is killed (default TERM; HUP with a terminal)"},
      {"--grace", "D", "the time from that warning to the kill (default 5m; 30s at most if unallocated)"},
      {"--retries", "N", "start it again up to N times after a fault or a failure; preemptions do not count"},
      {"--checkpoint-every", "D", "save it in an image after each D of running, and let it run on"},
      {"--rewind-files", "",
       "to go on from a checkpoint, cut back files that have grown since, keeping a copy"},
  };
}

Result<proto::JobSpec> spec_for(const std::vector<std::string>& argv) {
  proto::JobSpec spec;
  for (const std::string& word : argv) spec.add_argv(word);
  for (const std::string& entry : current_environment()) spec.add_environment(entry);
  const auto directory = absolute_path(".");
  if (!directory) return refuse("the current directory is gone or out of reach; change to another");
  spec.set_directory(*directory);
  const mode_t mask = ::umask(0);
  ::umask(mask);
  spec.set_umask(mask);
  spec.set_output(std::string(kDefaultLog));
  return spec;
}

Result<> read_job_options(const Arguments& arguments, proto::JobSpec& spec) {
  TRY(read_resources(arguments, spec));
  TRY(read_scheduling(arguments, spec));
  TRY(read_sharing(arguments, spec));
  TRY(read_interaction(arguments, spec));
  TRY(read_after(arguments, spec));
  spec.set_name(arguments.text("--job-name").value_or(""));
  if (const auto output = arguments.text("--output")) spec.set_output(*output);
  return {};
}

Result<proto::JobSpec> read_job_spec(const Arguments& arguments) {
  proto::JobSpec spec = TRY(spec_for(arguments.program()));
  TRY(read_job_options(arguments, spec));
  TRY(check_program(spec));
  TRY(check_log(spec.output()));
  return spec;
}

Result<int> parse_signal(std::string_view text) {
  const std::string lower = lower_case(text);
  const std::string name = lower.starts_with("sig") ? lower.substr(3) : lower;
  for (int number = 1; number < NSIG; ++number) {
    const char* known = ::sigabbrev_np(number);
    if (lower == std::to_string(number) || (known != nullptr && lower_case(known) == name)) return number;
  }
  return fail("'{}' is not a signal; write a name such as TERM or USR1, or a number", text);
}

Result<double> parse_deadline(std::string_view text, double now) {
  const auto moment = parse_date_time(std::string(trim(text)));
  if (moment && *moment <= now) return fail("{} has already passed", format_time(*moment));
  if (moment) return *moment;
  const auto duration = parse_duration(text);
  if (duration && duration->count() > 0) return now + duration->count();
  return fail("'{}' is neither a duration such as 36h nor a time such as 2031-05-17T09:00", text);
}

}  // namespace gpurota::cli
