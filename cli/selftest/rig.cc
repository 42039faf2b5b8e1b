#include "cli/selftest/rig.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/prctl.h>

#include <algorithm>
#include <csignal>

#include "base/files.h"
#include "base/install.h"
#include "base/text.h"
#include "cli/interrupts.h"
#include "cli/job/spec.h"
#include "cli/local/cluster.h"

namespace gpurota::cli::selftest {

namespace {

constexpr Seconds kUpTime{150};
constexpr Seconds kDownTime{45};
constexpr Seconds kVacateTime{5};
constexpr Seconds kWindow{3600};
/// Tells this selftest's jobs from those of any other cluster.
constexpr std::string_view kMark = "GPUROTA_SELFTEST=";

/// In a session of its own, so that Ctrl-C reaches only the selftest; sent `signal` if the selftest dies.
Result<Process> start_tied(SpawnOptions options, const std::string& log, int signal) {
  const Fd output = TRY(open_file(log, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND));
  options.descriptors = {{STDOUT_FILENO, output.get()}, {STDERR_FILENO, output.get()}};
  options.prepare = [signal] { return ::setsid() >= 0 && ::prctl(PR_SET_PDEATHSIG, signal) == 0; };
  return spawn(options);
}

}  // namespace

std::string Rig::agent_file(std::string_view name) const {
  return fmt::format("{}/host0/{}", cluster_directory(), name);
}

Result<> Rig::may_go_on() const {
  if (interrupt_count() > 0) return fail("interrupted");
  if (monotonic_now() > deadline_) return fail("the selftest ran out of time; --time gives it more");
  return {};
}

Client::Meanwhile Rig::within(Seconds limit, std::string what) const {
  return [this, limit, what = std::move(what), end = monotonic_now() + limit]() -> Result<> {
    if (monotonic_now() > end) return fail("waited {} for {}", format_duration(limit), what);
    return may_go_on();
  };
}

Result<> Rig::await(Seconds limit, std::string what, const std::function<Result<bool>()>& condition) const {
  const Client::Meanwhile in_time = within(limit, std::move(what));
  for (; !TRY(condition()); ::usleep(20'000)) TRY(in_time());
  return {};
}

Result<> Rig::start(const std::vector<std::string>& options) {
  const std::string log = directory_ + "/up.log";
  SpawnOptions up{.argv = {installed_path("bin/gpurota"), "up", "--dir", cluster_directory()}};
  up.argv.insert(up.argv.end(), options.begin(), options.end());
  up_ = TRY(start_tied(up, log, SIGTERM));
  TRY(await(kUpTime, "`gpurota up`", [&]() -> Result<bool> {
    if (up_->ended()) return fail("`gpurota up` failed: {}", join(last_lines(log, 1), ""));
    return TRY(read_file(log)).find("export GPUROTA_SOCKET=") != std::string::npos;
  }));
  client_ = TRY(Client::connect(agent_file("agent.sock")));
  const proto::HostList hosts = TRY(client_->hosts());
  if (hosts.hosts().empty()) return fail("the cluster has no host");
  host_ = hosts.hosts(0).info();
  TRY(load_clusters_driver());
  for (const proto::Gpu& gpu : host_.gpus()) idle_[gpu.uuid()] = TRY(nvml_->memory(gpu.uuid())).used;
  return {};
}

Result<> Rig::load_clusters_driver() {
  const auto settings = TRY(load_settings(cluster_directory()));
  if (!settings) return fail("the cluster's settings have gone");
  environment_ = LocalCluster(cluster_directory(), *settings).driver_environment(0);
  if (settings->simulated) {
    // The search path is fixed when a process starts, but a library that is loaded is found by its name.
    ::setenv("GPUROTA_SIMGPU_DIR", get_variable(environment_, "GPUROTA_SIMGPU_DIR")->c_str(), 1);
    const std::string library = *get_variable(environment_, "LD_LIBRARY_PATH") + "/libnvidia-ml.so.1";
    if (::dlopen(library.c_str(), RTLD_NOW) == nullptr) return fail("{}", ::dlerror());
  }
  nvml_ = TRY(Nvml::load());
  return {};
}

Result<> Rig::stop() {
  if (!up_) return {};
  const bool was_up = !up_->ended();
  up_->signal(SIGTERM);
  if (!up_->ended(kDownTime))
    return fail("the cluster is still going down after {}", format_duration(kDownTime));
  const int exit_code = up_->reap();
  if (!client_ || (was_up && exit_code == 0)) return {};
  if (was_up) return fail("{}", join(last_lines(directory_ + "/up.log", 1), ""));
  // Its daemons have died, and may have left jobs.
  const ProgramOutput down = TRY(run_program(
      {.argv = {installed_path("bin/gpurota"), "down", "--dir", cluster_directory()}}, kDownTime));
  if (down.exit_code != 0) return fail("{}", trim(down.text));
  return {};
}

Result<Bytes> Rig::idle_memory(const std::string& uuid) {
  // The driver may keep a little for good, so a figure that stays higher becomes the new idle one.
  (void)await(kVacateTime, "an idle GPU",
              [&]() -> Result<bool> { return TRY(nvml_->memory(uuid)).used <= idle_[uuid]; });
  return idle_[uuid] = TRY(nvml_->memory(uuid)).used;
}

Result<std::string> Rig::run_alone(const std::vector<std::string>& argv, Seconds limit) const {
  const std::string log = directory_ + "/alone.log";
  SpawnOptions options{.argv = argv, .environment = environment_};
  set_variable(*options.environment, "CUDA_VISIBLE_DEVICES", host_.gpus(0).uuid());
  set_variable(*options.environment, "TMPDIR", directory_);
  const Process process = TRY(start_tied(options, log, SIGKILL));
  const Result<> ended = await(limit, "it to end", [&] { return process.ended(); });
  // It has not been reaped, so the group is still its own.
  ::kill(-process.pid(), SIGKILL);
  const int exit_code = process.ended(Seconds(5)) ? process.reap() : -1;
  if (ended && exit_code == 0) return read_file(log);
  return fail("{}; it printed: {}",
              ended ? fmt::format("it exited with {}", exit_code) : ended.error().message,
              join(last_lines(log, 12), " | "));
}

Result<proto::JobView> Rig::submit(const std::vector<std::string>& argv, const proto::JobSpec& extra) {
  proto::JobSpec spec = TRY(spec_for(argv));
  spec.add_environment(std::string(kMark) + directory_);
  spec.set_directory(directory_);
  spec.set_min_runtime_s(kWindow.count());
  spec.set_grace_s(0);
  spec.MergeFrom(extra);
  return TRY(client_->submit(spec, kBrief, within(*kBrief.answer, "a job to be accepted"))).job();
}

size_t Rig::processes_of(uint64_t job) const {
  const std::vector<std::string> marks{std::string(kMark) + directory_,
                                       fmt::format("GPUROTA_JOB_ID={}", job)};
  const std::vector<std::string> names = list_directory("/proc").value_or({});
  return std::count_if(names.begin(), names.end(), [&](const std::string& name) {
    if (!parse_number<pid_t>(name)) return false;
    const std::string environment = read_file("/proc/" + name + "/environ").value_or("");
    return std::all_of(marks.begin(), marks.end(), [&](const std::string& mark) {
      return environment.find(mark + '\0') != std::string::npos;
    });
  });
}

}  // namespace gpurota::cli::selftest
