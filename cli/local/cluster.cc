#include "cli/local/cluster.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>

#include "base/files.h"
#include "base/install.h"
#include "base/text.h"
#include "cli/client.h"
#include "cli/interrupts.h"
#include "cli/output.h"
#include "proto/job_directory.pb.h"
#include "proto/stored.h"

namespace gpurota::cli {

namespace {

/// An agent tries a real dump and restore as it starts, and a driver can take long to wake.
constexpr Seconds kStartTime{120};
constexpr Seconds kCleanUpTime{120};

constexpr const char* kSharedTier = "/shared-tier";
constexpr const char* kDevices = "/devices";

std::string host_name(int host) { return fmt::format("host{}", host); }

void append(std::vector<std::string>& words, const std::vector<std::string>& more) {
  words.insert(words.end(), more.begin(), more.end());
}

/// A simulated reboot cures the GPUs and leaves the host up.
std::vector<std::string> simulated_repairs(const std::string& directory) {
  const auto hook = [&](std::string_view name, const std::string& script) {
    return fmt::format(
        "--hook={}={}", name,
        shell_words({"/bin/sh", "-c", script, installed_path("bin/gpurota-simgpu"), directory}));
  };
  return {
      hook("reset", R"("$0" reset --dir "$1" "$GPUROTA_HOST" $GPUROTA_GPU)"),
      hook("reboot", R"("$0" reboot --dir "$1" "$GPUROTA_HOST")"),
      hook("ticket", R"(printf '%s\n' "${GPUROTA_GPU:-host}: $GPUROTA_REASON" >>"$1/$GPUROTA_HOST/tickets")"),
      "--reboot-timeout=0", "--health-interval=1s"};
}

/// Asks `progress` until it is true, or fails, or the time is up.
Result<> await(const std::function<Result<bool>()>& progress, const std::function<Error()>& too_slow) {
  Result<bool> state = false;
  const auto settled = [&] {
    state = interrupt_count() > 0 ? Error{"interrupted", EINTR} : progress();
    return !state || *state;
  };
  if (!wait_until(settled, kStartTime)) return too_slow();
  TRY(state);
  return {};
}

Result<> start_missing(const std::vector<Daemon>& daemons, std::vector<Process>& started) {
  std::vector<std::pair<const Daemon*, size_t>> starting;
  for (const Daemon& daemon : daemons) {
    if (TRY(daemon.find())) continue;
    TRY(make_directories(daemon.directory, 0755));
    started.push_back(TRY(daemon.start()));
    starting.emplace_back(&daemon, started.size() - 1);
  }
  for (const auto& entry : starting) {
    const Daemon& daemon = *entry.first;
    TRY(await([&] { return daemon.ready(started[entry.second]); },
              [&] {
                return fail("{} was not ready after {}; its last words: {}", daemon.title,
                            format_duration(kStartTime), join(last_lines(daemon.log, 1), ""));
              }));
  }
  return {};
}

Result<> stop_running(const std::vector<Daemon>& daemons) {
  std::vector<Process> processes;
  Result<> outcome;
  for (const Daemon& daemon : daemons) {
    auto found = daemon.find();
    if (!found) outcome = found.error();
    if (found && *found) processes.push_back(**std::move(found));
  }
  TRY(stop_all(processes));
  if (!outcome) return outcome;
  for (const Daemon& daemon : daemons) ::unlink((daemon.directory + "/pid").c_str());
  return {};
}

/// Runs a stopped daemon's program once more, to end what the daemon left.
Result<> clean_up(const Daemon& daemon, const std::string& action) {
  if (!path_exists(daemon.directory)) return {};
  const ProgramOutput output =
      TRY(run_program({.argv = {daemon.argv.front(), "--state-dir", daemon.directory, action},
                       .environment = daemon.environment,
                       .prepare = [] { return ::setsid() >= 0; }},
                      kCleanUpTime));
  if (output.exit_code == 0) return {};
  return fail("{} failed at {}: {}", daemon.title, action, trim(output.text));
}

}  // namespace

Result<Fd> LocalCluster::lock(const std::string& directory) {
  Fd handle = TRY(or_refuse(open_file(directory, O_RDONLY | O_DIRECTORY)));
  const auto taken = [&] { return ::flock(handle.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; };
  if (wait_until(taken, kStartTime + kCleanUpTime)) return handle;
  return fail("another `gpurota up` or `down` is still busy with {}", directory);
}

std::string LocalCluster::host_directory(int host) const { return directory_ + "/" + host_name(host); }

std::string LocalCluster::socket(int host) const { return host_directory(host) + "/agent.sock"; }

std::string LocalCluster::web_url() const {
  return std::string(trim(read_file(leader().directory + "/web").value_or("")));
}

std::vector<std::string> LocalCluster::state_directories() const {
  std::vector<std::string> directories{leader().directory, directory_ + kSharedTier, directory_ + kDevices};
  for (int host = 0; host < settings_.hosts; ++host) directories.push_back(host_directory(host));
  return directories;
}

std::vector<std::string> LocalCluster::driver_environment(int host) const {
  std::vector<std::string> environment = current_environment();
  if (settings_.simulated) {
    set_variable(environment, "LD_LIBRARY_PATH", installed_path("lib/simgpu"));
    set_variable(environment, "GPUROTA_SIMGPU_DIR", host_directory(host) + "/dev");
  }
  return environment;
}

Daemon LocalCluster::leader() const {
  const std::string state = directory_ + "/leader";
  Daemon leader{
      .title = "the leader",
      .directory = state,
      .log = state + "/log",
      .argv = {installed_path("bin/gpurota-leader"), "--state-dir", state, "--web-listen", "127.0.0.1:0"},
      .environment = current_environment()};
  if (!settings_.budgets.empty()) append(leader.argv, {"--budgets", settings_.budgets});
  append(leader.argv, settings_.leader_options);
  return leader;
}

std::vector<Daemon> LocalCluster::agents() const {
  std::vector<Daemon> agents;
  const std::string leader_socket = leader().directory + "/leader.sock";
  for (int host = 0; host < settings_.hosts; ++host) {
    const std::string state = host_directory(host);
    Daemon agent{.title = "the agent of " + host_name(host),
                 .directory = state,
                 .log = state + "/log",
                 .argv = {installed_path("bin/gpurota-agent"), "--state-dir", state, "--name",
                          host_name(host), "--socket", socket(host), "--leader", leader_socket,
                          "--allow-root", "--address", "127.0.0.1"},
                 .environment = driver_environment(host)};
    if (settings_.simulated) {
      const std::string devices = state + "/dev";
      const std::string libraries = installed_path("lib/simgpu");
      const std::string real = absolute_path(devices).value_or(devices);
      append(agent.argv, {"--device-dir", real, "--job-library-path", libraries, "--job-env",
                          "GPUROTA_SIMGPU_DIR=" + devices});
      append(agent.argv, simulated_repairs(directory_));
      if (real.starts_with(directory_ + kDevices)) {
        append(agent.argv, {"--job-env", "GPUROTA_DEVICE_DIR=" + directory_ + kDevices, "--job-env",
                            "GPUROTA_SIMGPU_CLUSTER=" + directory_});
      }
    } else if (settings_.gpus != 0) {
      append(agent.argv, {"--max-gpus", std::to_string(settings_.gpus)});
    }
    if (settings_.shared_tier) append(agent.argv, {"--shared-tier", directory_ + kSharedTier});
    const size_t each = settings_.gpu_uuids.size() / settings_.hosts;
    for (size_t i = 0; i < each; ++i) append(agent.argv, {"--gpu", settings_.gpu_uuids[host * each + i]});
    for (const std::string& label : labels_of(settings_, host)) append(agent.argv, {"--label", label});
    append(agent.argv, settings_.agent_options);
    agents.push_back(std::move(agent));
  }
  return agents;
}

std::vector<Daemon> LocalCluster::simulators() const {
  std::vector<Daemon> simulators;
  for (int host = 0; settings_.simulated && host < settings_.hosts; ++host) {
    const std::string devices = host_directory(host) + "/dev";
    Daemon simulator{.title = "the simulated driver of " + host_name(host),
                     .directory = devices,
                     .log = devices + "/log",
                     .argv = {installed_path("bin/gpurota-simgpu"), "serve", "--devices", devices, "--gpus",
                              std::to_string(settings_.gpus), "--gpu-memory",
                              fmt::format("{}B", settings_.gpu_memory.count)},
                     .environment = current_environment()};
    append(simulator.argv, settings_.simgpu_options);
    simulators.push_back(std::move(simulator));
  }
  return simulators;
}

Result<proto::HostList> LocalCluster::await_hosts() const {
  proto::HostList hosts;
  for (int host = 0; host < settings_.hosts; ++host) {
    // Through the host's own agent, since an answer proves that it has reached this leader.
    const auto is_ready = [&]() -> Result<bool> {
      auto client = Client::connect(socket(host));
      if (!client) return false;
      hosts = client->hosts({.outage = {}, .answer = Seconds(5)}).value_or({});
      return std::any_of(hosts.hosts().begin(), hosts.hosts().end(), [&](const proto::HostView& view) {
        return view.info().name() == host_name(host) && view.state() != proto::HOST_UNREACHABLE;
      });
    };
    const Daemon agent = agents()[host];
    const auto failure = [&] {
      return fail("{} did not join the leader: {}", agent.title, join(last_lines(agent.log, 1), ""));
    };
    TRY(await([&] { return agent.running() ? is_ready() : failure(); }, failure));
  }
  return hosts;
}

/// A real job finds its GPUs at /dev/nvidia* on whichever host it has moved to. So that one name serves here
/// too, each simulated host keeps its devices in DIR/devices/nvidia-HOST, and DIR/HOST/dev leads there.
Result<> LocalCluster::lay_out() const {
  if (settings_.shared_tier) TRY(make_directories(directory_ + kSharedTier, 0700));
  for (int host = 0; settings_.simulated && settings_.hosts > 1 && host < settings_.hosts; ++host) {
    const std::string link = host_directory(host) + "/dev";
    if (path_exists(link)) continue;
    const std::string devices = fmt::format("{}/nvidia-{}", kDevices, host_name(host));
    TRY(make_directories(directory_ + devices, 0755));
    TRY(make_directories(host_directory(host), 0755));
    if (::symlink((".." + devices).c_str(), link.c_str()) != 0 && errno != EEXIST)
      return fail_errno("cannot create {}", link);
  }
  return {};
}

Result<proto::HostList> LocalCluster::start() const {
  std::vector<Process> started;
  const auto start_each = [&]() -> Result<proto::HostList> {
    TRY(lay_out());
    TRY(start_missing({leader()}, started));
    TRY(start_missing(simulators(), started));
    for (int host = 0; host < settings_.hosts; ++host) ::unlink(shutdown_marker(socket(host)).c_str());
    TRY(start_missing(agents(), started));
    return await_hosts();
  };
  auto hosts = start_each();
  if (!hosts) (void)stop_all(started);
  return hosts;
}

Result<> LocalCluster::stop() const {
  Result<> outcome;
  const auto note = [&](const Result<>& step) {
    if (outcome) outcome = step;
  };
  // The agents go first, or one could start a job that the leader has given it while others are ended.
  note(stop_running(agents()));
  note(stop_running({leader()}));
  for (const Daemon& agent : agents()) note(clean_up(agent, "--end-jobs"));
  note(clean_up(leader(), "--cancel-all"));
  note(stop_running(simulators()));
  // Every job has ended, so none of this cluster's images is of use.
  const auto member = proto::load_message<proto::HostRecord>(host_directory(0) + "/host");
  if (outcome && settings_.shared_tier && member && !member->cluster().empty())
    note(remove_tree(fmt::format("{}{}/{}", directory_, kSharedTier, member->cluster())));
  for (int host = 0; outcome && host < settings_.hosts; ++host) {
    (void)open_file(shutdown_marker(socket(host)), O_WRONLY | O_CREAT | O_NOFOLLOW, 0644);
  }
  return outcome;
}

bool LocalCluster::any_daemon_running() const {
  const auto any_running = [](const std::vector<Daemon>& daemons) {
    return std::any_of(daemons.begin(), daemons.end(), [](const Daemon& daemon) { return daemon.running(); });
  };
  return leader().running() || any_running(agents()) || any_running(simulators());
}

}  // namespace gpurota::cli
