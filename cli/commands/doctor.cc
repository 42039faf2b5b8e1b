// doctor: what this host can do, and what would mend the rest.
#include <sys/socket.h>
#include <csignal>

#include "base/install.h"
#include "base/process.h"
#include "base/text.h"
#include "base/unix_socket.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/output.h"
#include "cli/views/host.h"
#include "proto/framing.h"

namespace gpurota::cli {

namespace {

constexpr Seconds kDiagnosisTime{180};

Result<proto::Diagnosis> diagnose_without_agent() {
  auto [ours, theirs] = TRY(socket_pair());
  const Process agent =
      TRY(spawn({.argv = {installed_path("bin/gpurota-agent"), "--diagnose"},
                 .descriptors = {{STDOUT_FILENO, theirs.get()}, {STDERR_FILENO, STDERR_FILENO}}}));
  theirs.reset();
  auto diagnosis = proto::receive_message<proto::Diagnosis>(ours.get(), kDiagnosisTime);
  if (!agent.ended(Seconds(10))) agent.signal(SIGKILL);
  if (!diagnosis) return diagnosis.error().within("gpurota-agent --diagnose gave no result");
  return diagnosis;
}

Result<proto::Diagnosis> diagnose() {
  auto client = Client::connect();
  if (!client) {
    print_hint(
        fmt::format("no agent answers at {}, so this is what one started by you could do", agent_socket()));
    return diagnose_without_agent();
  }
  proto::Request request;
  request.mutable_diagnose();
  return TRY(client->ask(request, proto::Response::kDiagnosis, {kBrief.outage, kDiagnosisTime})).diagnosis();
}

void print_checks(const proto::Diagnosis& diagnosis) {
  Table table({"CHECK", "WORKS", "FOUND"});
  for (const proto::Check& check : diagnosis.checks()) {
    table.add({check.name(), check.ok() ? "yes" : "NO", check.detail()});
    if (check.ok()) continue;
    if (!check.consequence().empty()) table.add({" ", " ", "effect: " + check.consequence()});
    if (!check.remedy().empty()) table.add({" ", " ", "remedy: " + check.remedy()});
  }
  table.print();
}

Result<int> doctor(const Arguments& arguments) {
  const proto::Diagnosis diagnosis = TRY(diagnose());
  const auto works = [&](std::string_view name) {
    const proto::Check* check = find_check(diagnosis, name);
    return check != nullptr && check->ok();
  };
  const bool runs_jobs = works("driver") && works("gpus");
  if (arguments.has("--json")) {
    Json::Object report = diagnosis_json(diagnosis);
    report.emplace(report.begin(), "ok", runs_jobs || works("login"));
    print_json(std::move(report));
  } else if (works("login")) {
    print("This is a login host: it has no GPU, and jobs that are submitted here run on other hosts.\n");
  } else {
    print_checks(diagnosis);
    print(runs_jobs
              ? fmt::format("\nJobs can run here, with these rungs: {}.\n",
                            join(rungs_of(diagnosis.abilities()), ", "))
              : "\nJobs cannot run here. To try gpurota without a GPU: gpurota up --simulated --dir DIR\n");
  }
  return runs_jobs || works("login") ? 0 : 1;
}

}  // namespace

Command doctor_command() {
  return {.name = "doctor",
          .summary = "try what each rung needs on this host, and give remedies",
          .options = {kJsonOption},
          .run = doctor,
          .examples =
              "  gpurota doctor\n"
              "  sudo gpurota doctor --json"};
}

}  // namespace gpurota::cli
