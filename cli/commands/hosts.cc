// hosts and doctor: what hosts have, and what they can do.
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "base/install.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/client.h"
#include "cli/command.h"
#include "cli/host_view.h"
#include "cli/output.h"
#include "proto/framing.h"

namespace gpurota::cli {

namespace {

constexpr Seconds kDiagnosisTime{180};

Result<int> hosts(const Arguments& arguments) {
  const proto::HostList list = TRY(TRY(Client::connect()).hosts());
  if (arguments.has("--json")) {
    print_items(Json::array_of(list.hosts(), host_json));
    return 0;
  }
  Table table({"HOST", "STATE", ">IN USE", ">CPUS", ">MEMORY", "DRIVER", "RUNGS", "GPUS"});
  for (const proto::HostView& host : list.hosts()) {
    const proto::HostInfo& info = host.info();
    const auto idle = std::count(host.holders().begin(), host.holders().end(), 0);
    table.add({info.name(), state_of(host),
               fmt::format("{}/{}", host.holders_size() - idle, info.gpus_size()),
               fmt::format("{:g}", info.cpus()), format_size({info.memory_bytes()}), info.driver_version(),
               join(rungs_of(info.diagnosis().abilities()), ","), describe_gpus(info)});
  }
  table.print();
  return 0;
}

Result<proto::Diagnosis> diagnose_without_agent() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return fail_errno("cannot create a socket");
  }
  const Fd ours(ends[0]);
  Fd theirs(ends[1]);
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
    report.emplace(report.begin(), "ok", runs_jobs);
    print_json(std::move(report));
  } else {
    print_checks(diagnosis);
    print(runs_jobs
              ? fmt::format("\nJobs can run here, with these rungs: {}.\n",
                            join(rungs_of(diagnosis.abilities()), ", "))
              : "\nJobs cannot run here. To try gpurota without a GPU: gpurota up --simulated --dir DIR\n");
  }
  return runs_jobs ? 0 : 1;
}

}  // namespace

Command hosts_command() {
  return {"hosts", "list the hosts, their GPUs and their rungs", {kJsonOption}, hosts};
}

Command doctor_command() {
  return {"doctor", "try what each rung needs on this host, and give remedies", {kJsonOption}, doctor};
}

}  // namespace gpurota::cli
