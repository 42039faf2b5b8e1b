#include "agent/health/repair_steps.h"

#include <unistd.h>

#include <csignal>
#include <set>
#include <thread>

#include "agent/boot.h"
#include "agent/health/judge.h"
#include "base/files.h"
#include "base/install.h"
#include "base/log.h"
#include "base/nvidia/nvml_access.h"
#include "base/ranges.h"
#include "base/text.h"
#include "ckpt/procfs.h"

namespace gpurota::agent::health {

namespace {

/// A hook exits with this to say that it has asked for a reboot.
constexpr int kExitRebooting = 194;
constexpr Seconds kLetGoTime{15};
constexpr Seconds kTakeUpTime{120};
constexpr Seconds kLinkTrainingTime{60};
constexpr size_t kRepairsKept = 50;

std::string repairs_directory(const Host& host) { return directory_of(host.config) + "/repairs"; }

Run run_of(const Host& host, const proto::RepairOrder& order, std::string_view step) {
  return Run(fmt::format("{}/{}/{}", repairs_directory(host), order.id(), step));
}

void prune_output(const Host& host) {
  std::set<uint64_t> ids;
  for (const std::string& name : list_directory(repairs_directory(host)).value_or({})) {
    if (const auto id = parse_number<uint64_t>(name)) ids.insert(*id);
  }
  for (; ids.size() > kRepairsKept; ids.erase(ids.begin()))
    (void)remove_tree(fmt::format("{}/{}", repairs_directory(host), *ids.begin()));
}

Environment environment_of(const Host& host, const proto::RepairOrder& order) {
  Environment environment = environment_for(host, gpus_of(host, order.gpu()));
  set_variable(environment, "GPUROTA_GPU", order.gpu());
  set_variable(environment, "GPUROTA_HOOK", order.hook());
  set_variable(environment, "GPUROTA_REASON", std::string_view(order.reason()).substr(0, 4096));
  set_variable(environment, "GPUROTA_REPAIR", std::to_string(order.id()));
  return environment;
}

Result<std::string> conclude(const std::string& what, const Run& run, const Result<int>& status) {
  const std::string words = run.last_words();
  const std::string said = words.empty() ? "" : ": " + words;
  if (!status) return fail("{} failed: {}{} (see {})", what, status.error().message, said, run.log());
  if (*status != 0) return fail("{} exited with {}{} (see {})", what, *status, said, run.log());
  return fmt::format("{} passed", what);
}

bool is_as_it_was(const Host& host) {
  if (!host.nvml || host.nvml->driver_version().value_or("") != host.info.driver_version()) return false;
  Gpus present;
  for (const Nvml::Gpu& gpu : host.nvml->gpus().value_or({})) present.push_back(gpu.uuid);
  return present == host.all_uuids();
}

/// A shutdown may end the hook before it ends the agent.
bool awaits_reboot(const proto::RepairOrder& order, const Result<int>& status) {
  if (!needs_empty(order)) return false;
  if (!status) return status.error().os_code == EINTR;
  return *status == kExitRebooting || *status == 128 + SIGTERM || (*status == 0 && order.hook() == "reboot");
}

/// The links that the order is to cure must be up.
Result<> check_links(const Host& host, const proto::RepairOrder& order) {
  const Record record = TRY(load_record(host.config));
  for (const proto::Ailment& ailment : record.ailments()) {
    const bool is_cured = contains(order.cures(), ailment.id());
    if (!is_cured || ailment.source() != "nvlink") continue;
    const auto is_up = [&] {
      const auto vitals = nvml::read_vitals(ailment.gpu(), true);
      return vitals && !link_is_down(ailment.detail(), *vitals);
    };
    if (!wait_until(is_up, kLinkTrainingTime))
      return fail("burn-in failed: a link is down ({})", describe(ailment));
  }
  return {};
}

}  // namespace

Gpus gpus_of(const Host& host, const std::string& gpu) {
  Gpus gpus;
  for (const proto::Gpu& own : host.info.gpus()) {
    if (gpu.empty() || gpu == own.uuid()) gpus.push_back(own.uuid());
  }
  return gpus;
}

Environment environment_for(const Host& host, const Gpus& gpus) {
  Environment environment = current_environment();
  // These speak to systemd in the agent's name.
  std::erase_if(environment, [](const std::string& entry) {
    return entry.starts_with("NOTIFY_SOCKET=") || entry.starts_with("WATCHDOG_");
  });
  set_variable(environment, "GPUROTA_HOST", host.config.name);
  set_variable(environment, "GPUROTA_GPUS", join(gpus, ","));
  return environment;
}

void close_driver(const Host& host) {
  // With the driver hung, the hook is the only hope.
  if (const auto closed = nvml::let_go(kLetGoTime); !closed)
    log::warn("NVML stays open for a repair hook: {}", closed.error().message);
  host.mover.dismiss_helpers();
}

HookOutcome run_hook(const Host& host, const proto::KeptRepair& repair, bool fresh) {
  const proto::RepairOrder& order = repair.order();
  const std::string what = "the hook " + order.hook();
  if (repair.hook_boot() != boot_id()) return {what + " ran, and the host has been restarted"};
  const auto hooks = hooks_in(host.config.hooks);
  const auto hook = hooks.find(order.hook());
  if (fresh && hook == hooks.end()) {
    return {fail("{} has no hook named {}; add one to `hook` in its agent's settings", host.config.name,
                 order.hook())};
  }
  if (const auto trusted = fresh ? check_trust(hook->second.command) : Result<>(); !trusted)
    return {trusted.error().within(what + " was not run")};

  const nvml::Patience patience(kTakeUpTime);
  if (needs_empty(order)) close_driver(host);
  prune_output(host);
  Run run = run_of(host, order, "hook");
  const auto run_afresh = [&]() -> Result<int> {
    TRY(run.start(hook->second.command, environment_of(host, order)));
    return run.await(host.config.hook_timeout);
  };
  Result<int> status = fresh ? run_afresh() : run.await(host.config.hook_timeout);
  // An agent has the driver open while it starts, which may be all that made the reset fail.
  if (!fresh && order.hook() == "reset" && status && *status != 0 && !awaits_reboot(order, status) &&
      hook != hooks.end() && check_trust(hook->second.command)) {
    log::warn("{} exited with {} across a restart of the agent, and is run again", what, *status);
    status = run_afresh();
  }
  HookOutcome outcome{conclude(what, run, status)};
  if (needs_empty(order)) outcome.host_changed = !nvml::take_up() || !is_as_it_was(host);
  if (!awaits_reboot(order, status)) return outcome;

  const bool asked = status && (*status == 0 || *status == kExitRebooting);
  std::this_thread::sleep_for(host.config.reboot_timeout);
  if (asked && host.config.reboot_timeout > Seconds(0)) {
    outcome.result = fail("{} ran, but the host has not gone down in {} (see {})", what,
                          format_duration(host.config.reboot_timeout), run.log());
  } else if (asked) {
    outcome.result = what + " passed";
  }
  return outcome;
}

Result<std::string> burn_in(const Host& host, const proto::RepairOrder& order,
                            const std::vector<Check>& checks) {
  Run run = run_of(host, order, "burn-in");
  run.stop();
  const Gpus gpus = gpus_of(host, order.gpu());
  if (gpus.empty() && !order.gpu().empty())
    return fail("burn-in failed: this host has no GPU {}", order.gpu());
  for (const Check& check : checks) {
    const auto finding = judge_check(check, run_check(check, environment_for(host, gpus_of(host, ""))));
    if (finding && finding->response >= Response::kDrain)
      return fail("the check {} still fails: {}", check.name, finding->detail);
  }
  if (gpus.empty()) return std::string("there is no GPU to burn in");
  TRY(check_links(host, order));
  Command command{installed_path("bin/gpurota"), "selftest", "--quick"};
  if (!host.config.burn_in.empty()) {
    command = TRY(parse_command(host.config.burn_in));
    if (const auto trusted = check_trust(command); !trusted)
      return trusted.error().within("burn-in was not run");
  }
  Environment environment = environment_of(host, order);
  set_variable(environment, "CUDA_VISIBLE_DEVICES", join(gpus, ","));
  const Result<> started = run.start(command, environment);
  return conclude("burn-in", run, started ? run.await(host.config.hook_timeout) : started.error());
}

bool works_for(pid_t pid, const proto::RepairOrder& order) {
  // Anyone can set a variable.
  if (ckpt::real_uid(pid) != ::geteuid()) return false;
  const std::string environment = read_file(ckpt::proc_path(pid, "environ")).value_or("");
  // That of a process which is exiting has gone already.
  return environment.empty() ||
         environment.find(fmt::format("GPUROTA_REPAIR={}", order.id()) + '\0') != std::string::npos;
}

}  // namespace gpurota::agent::health
