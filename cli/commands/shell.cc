// shell and attach.
#include <pwd.h>
#include <unistd.h>

#include <cstdlib>

#include "cli/client.h"
#include "cli/command.h"
#include "cli/job/names.h"
#include "cli/job/spec.h"
#include "cli/output.h"
#include "cli/terminal/session.h"
#include "proto/names.h"

namespace gpurota::cli {

namespace {

std::string users_shell() {
  if (const char* chosen = std::getenv("SHELL"); chosen != nullptr && *chosen != '\0') return chosen;
  const passwd* entry = ::getpwuid(::getuid());
  return entry != nullptr && *entry->pw_shell != '\0' ? entry->pw_shell : "/bin/sh";
}

Result<int> shell(const Arguments& given) {
  Arguments::Values values;
  for (const Option& option : job_options()) {
    const std::string_view name = option.name();
    values.emplace(name, name == "--pty" ? std::vector<std::string>{"true"} : given.all(name));
  }
  if (!given.has("--class")) values["--class"] = {"interactive"};
  const Arguments arguments(std::move(values),
                            given.program().empty() ? std::vector{users_shell()} : given.program());
  const proto::JobSpec spec = TRY(read_job_spec(arguments));
  const proto::Submitted submitted = TRY(TRY(Client::connect()).submit(spec));
  for (const std::string& note : submitted.notes()) print_hint(note);
  return join_terminal(submitted.job().id(), Joining::kSubmitted);
}

Result<int> attach(const Arguments& arguments) {
  const uint64_t id = TRY(named_job(arguments));
  // The job's own host can serve the terminal with the leader away.
  const auto job = TRY(Client::connect()).show(id, {.outage = {}, .answer = kBrief.answer});
  if (!job && job.error().os_code == kRefusal) return job.error();
  if (job && proto::has_ended(job->state()))
    return refuse("job {} has already ended ({})", id, proto::name_of(job->state()));
  if (job && !job->spec().has_terminal())
    return refuse("job {0} was not started with --pty; `gpurota logs -f {0}` shows its output", id);
  return join_terminal(id, Joining::kAttached);
}

}  // namespace

Command shell_command() {
  std::vector<Option> options = job_options();
  std::erase_if(options, [](const Option& option) { return option.names == "--pty"; });
  return {.name = "shell",
          .summary = "open a shell with a GPU, which it gives back while idle",
          .options = std::move(options),
          .run = shell,
          .takes_program = true,
          .program_is_optional = true,
          .examples =
              "  gpurota shell                       your own shell; Ctrl-] d detaches\n"
              "  gpurota shell -G 2 --idle 30m\n"
              "  gpurota shell -- python3"};
}

Command attach_command() {
  return {.name = "attach",
          .summary = "go back to the terminal of a job; Ctrl-] d detaches",
          .options = {kJobArgument},
          .run = attach,
          .examples = "  gpurota attach 41"};
}

}  // namespace gpurota::cli
