#include "agent/agent.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "agent/clients/adoptions.h"
#include "agent/clients/client_server.h"
#include "agent/core.h"
#include "agent/health/health.h"
#include "agent/host/diagnosis.h"
#include "agent/host/login_host.h"
#include "agent/job_map.h"
#include "agent/jobs/record_files.h"
#include "agent/metrics.h"
#include "agent/sandbox/process_tree.h"
#include "agent/steps/steps.h"
#include "agent/streams/streams.h"
#include "agent/trusted_path.h"
#include "agent/watch/watcher.h"
#include "base/files.h"
#include "base/install.h"
#include "base/log.h"
#include "base/nvidia/nvml_access.h"
#include "base/systemd.h"
#include "base/unix_socket.h"
#include "proto/metrics/endpoint.h"
#include "proto/names.h"

namespace gpurota::agent {

namespace {

/// A driver can take long to wake. After that, one that hangs must not stop the loop.
constexpr Seconds kStartPatience{90};
constexpr Seconds kLoopPatience{5};

/// Becomes a new agent under the same pid, which takes up whatever was under way.
[[noreturn]] void start_afresh() {
  log::info("the driver or its GPUs have changed, so the agent starts afresh; jobs run on");
  const std::string line = read_file("/proc/self/cmdline").value_or("");
  std::vector<std::string> argv;
  for (size_t at = 0; at < line.size(); at += argv.back().size() + 1) argv.emplace_back(line.c_str() + at);
  // The driver opens files that an exec would keep.
  ::close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
  ::execv(installed_path("bin/gpurota-agent").c_str(), c_strings(argv).data());
  log::error("{}", fail_errno("cannot start afresh").message);
  std::_Exit(proto::kExitOwnFailure);
}

Result<Fd> claim_state(const Config& config) {
  TRY(make_directories(config.state_directory, 0755));
  // A record there says what to run, and as whom.
  TRY(check_own_directory(config.state_directory));
  auto lock = try_lock(config.state_directory + "/lock");
  if (!lock && lock.error().os_code == EWOULDBLOCK)
    return fail("an agent is already running in {}", config.state_directory);
  return lock;
}

/// Also ends whatever is left in there: a trial job, or a supervisor with nothing to do.
Result<> remove_cgroups(const Host& host) {
  const auto own = host.find_cgroup();
  if (!own || !path_exists(own->path())) return {};
  TRY(kill_all(*own));
  return own->remove();
}

void log_diagnosis(const Host& host) {
  if (is_login_host(host)) return log::info("this host has no GPU, and serves as a login host");
  for (const proto::Check& check : host.info.diagnosis().checks()) {
    if (!check.ok())
      log::warn("{}: {}, so {}; {}", check.name(), check.detail(), check.consequence(), check.remedy());
  }
}

struct Listeners {
  Fd clients;
  Fd adoptions;
};

/// The parts, and how each reaches the others.
class Agent {
 public:
  Agent(const Host& host, proto::HostRecord record, health::Record health, Listeners listeners)
      : host_(host),
        core_(loop_, host, std::move(record), core_handlers()),
        health_(loop_, host, std::move(health), health_handlers()),
        job_map_(loop_, host.config.job_map_directory, host.info, [this] { return core_.jobs.records(); }),
        watcher_(
            loop_, host,
            [this](pid_t pid) { return core_.jobs.find_by_process(pid) != nullptr || health_.owns(pid); },
            [this](const proto::HostStatus& /*outsiders*/) { core_.send_status(); }),
        terminals_(loop_, host.config.name,
                   {.find = [this](uint64_t job) { return core_.jobs.find(job); },
                    .directory = [&host](uint64_t job) { return directory_of(host, job); }}),
        streams_(loop_, host, core_.leader, core_.forwarder, terminals_),
        clients_(loop_, host, std::move(listeners.clients), core_, streams_),
        adoptions_(loop_, host, std::move(listeners.adoptions), core_.forwarder, core_.jobs),
        signals_(loop_.on_signals({SIGTERM, SIGINT}, [this] { loop_.stop(); })) {}

  /// Returns only if it cannot start.
  Error run(std::vector<proto::JobRecord> records, const EventLoop::Callback& reload) {
    const Subscription hangups = loop_.on_signals({SIGHUP}, reload);
    log::info("serving {} with {} GPUs and {} jobs", host_.config.name, host_.info.gpus_size(),
              records.size());
    const nvml::Patience patience(kLoopPatience);
    const Config& config = host_.config;
    const Subscription scrapes =
        TRY(metrics::serve(loop_, {config.metrics_listen, config.metrics_token_file, config.state_directory},
                           [this](metrics::Page& page) { write_metrics(page); }));
    health_.start();
    core_.jobs.carry_on(std::move(records));
    job_map_.update();
    TRY(watcher_.start());
    TRY(replace_file(host_.config.state_directory + "/pid", fmt::format("{}\n", ::getpid()), 0644));
    core_.leader.start();
    const Subscription alive = systemd::announce_ready(loop_);
    loop_.run();
    watcher_.save();
    log::info("stopping; jobs run on");
    // Steps under way are taken up again by the next agent, exactly as after a crash.
    std::_Exit(0);
  }

 private:
  Core::Handlers core_handlers() {
    return {
        .status = [this] { return status(); },
        .gpus = {.taken = [this] { return watcher_.busy_gpus(); },
                 .ruin_of = [this](const auto& gpus) { return health::ruin_of(health_.record(), gpus); },
                 .why_unfit = [this](const auto& gpus) { return health::why_unfit(health_.record(), gpus); },
                 .catch_up = [this](const auto& gpus) { health_.catch_up(gpus); }},
        .on_job_changed = [this](uint64_t job) { job_changed(job); },
        .on_step = [this](proto::Step step, Seconds took,
                          bool failed) { metrics_.count_step(step, took, failed); },
        .on_stream = [this](const proto::StreamChunk& chunk) { streams_.receive(chunk); },
        .on_repair = [this](const proto::RepairOrder& order) { health_.order(order); },
        .on_leader_lost = [this] { streams_.leader_lost(); }};
  }

  health::Health::Handlers health_handlers() {
    return {
        .on_change = [this] { health_changed(); },
        .on_job_fault = [this](const auto& gpu, const auto& fault) { core_.jobs.note_own_fault(gpu, fault); },
        .occupant = [this](const std::string& gpu) { return core_.jobs.occupant(gpu); },
        .restart = [this] { restart(); }};
  }

  [[nodiscard]] proto::HostStatus status() const {
    proto::HostStatus status = watcher_.status();
    health::add_to_status(health_.record(), status);
    return status;
  }

  void write_metrics(metrics::Page& page) const {
    metrics_.write({host_.info, status(), core_.jobs.records(), core_.leader.has_leader()}, page);
  }

  void job_changed(uint64_t job) {
    job_map_.update();
    adoptions_.job_changed(job);
    terminals_.job_changed(job);
    streams_.job_changed(job);
  }

  /// The leader hears of an ailment first, so that it gives the GPUs that come free to no other job.
  void health_changed() {
    core_.send_status();
    core_.jobs.health_changed();
  }

  void restart() {
    watcher_.save();
    start_afresh();
  }

  const Host& host_;
  EventLoop loop_;
  Core core_;
  health::Health health_;
  Metrics metrics_;
  JobMap job_map_;
  Watcher watcher_;
  Terminals terminals_;
  Streams streams_;
  ClientServer clients_;
  Adoptions adoptions_;
  Subscription signals_;
};

}  // namespace

Error serve(const Config& config, const settings::Source<Config>& source) {
  const Fd lock = TRY(claim_state(config));
  proto::HostRecord record = TRY(LeaderLink::load_record(config));
  health::Record health = TRY(health::load_record(config));
  const nvml::Patience patience(kStartPatience);
  Host host(config);
  const auto was_known = [&](const std::string& gpu) { return health::was_known(config, gpu); };
  if (host.info.gpus().empty() && !std::all_of(config.gpus.begin(), config.gpus.end(), was_known))
    return {host.no_gpus};
  for (const auto& [name, hook] : health::hooks_in(config.hooks)) host.info.add_hooks(name);
  TRY(host.tiers.open());
  host.info.set_tier(host.tiers.id());
  std::vector<proto::JobRecord> jobs = TRY(load_records(host));
  *host.info.mutable_diagnosis() = diagnose(host);
  log_diagnosis(host);
  TRY(make_directories(parent_of(config.socket), 0755));
  Listeners listeners;
  listeners.clients = TRY(listen_unix(config.socket, 0666));
  listeners.adoptions = TRY(listen_unix(config.socket + adoption::kSocketSuffix, 0666));
  Agent agent(host, std::move(record), std::move(health), std::move(listeners));
  // Steps may be under way by now, so nothing can be unwound.
  log::error("{}", agent.run(std::move(jobs), [&] { source.reload(host.config); }).message);
  std::_Exit(proto::kExitOwnFailure);
}

Result<> print_diagnosis(Config config) {
  const char* base = std::getenv("TMPDIR");
  const TempDirectory state =
      TRY(TempDirectory::create(fmt::format("{}/gpurota-doctor-", base != nullptr ? base : "/tmp")));
  config.state_directory = TRY(absolute_path(state.path()));
  const Host host(config);
  const proto::Diagnosis diagnosis = diagnose(host);
  TRY(remove_cgroups(host));
  return write_all(STDOUT_FILENO, proto::frame(diagnosis.SerializeAsString()));
}

Result<> end_jobs(const Config& config) {
  const Fd lock = TRY(claim_state(config));
  const Host host(config);
  // A dump or a restore may be under way, and must not be waited for.
  if (const auto supervisors = host.supervisors()) TRY(kill_all(*supervisors));
  for (proto::JobRecord& job : TRY(load_records(host))) {
    if (proto::has_ended(job.status().state())) continue;
    const JobDirectory directory = directory_of(host, job.status().job());
    if (has_processes(job) && job.ending() == proto::ENDING_NONE && directory.read_exit()) {
      job.set_step(proto::STEP_REAP);
    } else {
      cancel_at_once(job, "the cluster was taken down");
    }
    const Outcome outcome = run_step(host, directory, job);
    if (outcome.setback) return fail("job {}: {}", job.status().job(), outcome.setback->message);
    finish_step(job, outcome, {.host = config.name}, read_clocks());
    TRY(save_record(host, job, read_clocks()));
    TRY(remove_tree(directory.images()));
  }
  // Processes that wait to be adopted do so for as long as this socket is there.
  for (const std::string& name : TRY(list_directory(config.state_directory))) {
    if (name.ends_with(adoption::kSocketSuffix)) TRY(remove_tree(config.state_directory + "/" + name));
  }
  return remove_cgroups(host);
}

}  // namespace gpurota::agent
