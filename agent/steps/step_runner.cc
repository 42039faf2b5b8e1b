#include "agent/steps/step_runner.h"

#include <algorithm>

#include "agent/logic/job_images.h"
#include "agent/logic/job_record.h"
#include "agent/sandbox/process_tree.h"
#include "agent/steps/job_environment.h"
#include "agent/steps/supervisor_client.h"
#include "agent/supervisor/init_contract.h"
#include "base/files.h"
#include "ckpt/call_off.h"
#include "ckpt/procfs.h"

namespace gpurota::agent {

using ckpt::Attempt;

namespace {

/// CRIU may take this long, plus the time to move the host's whole memory at the rate of a poor disk.
constexpr Seconds kCriuAllowance{120};
constexpr double kSlowestDiskBytesPerSecond = 50e6;

/// An exit is dated by the wall clock. If that has been put forward since, the exit seems earlier than it
/// was, and the clocks as they stood when the stint began give the true time.
void allow_for_clock_step(const proto::Moment& began, Now& exit) {
  const Seconds by_old_clock(began.monotonic_s() + exit.unix_time - began.unix_s());
  if (by_old_clock <= monotonic_now()) exit.monotonic = std::max(exit.monotonic, by_old_clock);
}

}  // namespace

Outcome StepRunner::run() {
  outcome_.at = read_clocks();
  outcome_.setback = dispatch();
  return std::move(outcome_);
}

Attempt StepRunner::dispatch() {
  switch (job_.step()) {
    case proto::STEP_LAUNCH:
      return unless_it_fails(launch());
    case proto::STEP_RESTORE:
      return unless_it_fails(restore());
    case proto::STEP_FETCH:
      return fetch();
    case proto::STEP_PAUSE:
      return pause();
    case proto::STEP_UNPAUSE:
      site_.set_seated(true);
      return {};
    case proto::STEP_PARK:
      return park();
    case proto::STEP_UNPARK:
      return unpark();
    case proto::STEP_DUMP:
      return dump();
    case proto::STEP_WARN:
      return warn();
    case proto::STEP_REAP:
      return reap();
    case proto::STEP_AUDIT:
      if (const auto offence = site_.offence()) return Error{*offence};
      return {};
    default:
      return inspect();
  }
}

std::vector<std::string> StepRunner::granted() const { return {job_.gpus().begin(), job_.gpus().end()}; }

Attempt StepRunner::unless_it_fails(Attempt start) {
  if (!start) return start;
  if (const auto cleared = site_.clear(); !cleared) return Setback(Kind::kLost, cleared.error().message);
  return start;
}

Result<proto::SupervisorRequest> StepRunner::request() const {
  proto::SupervisorRequest request;
  request.set_step(job_.step());
  request.set_life(job_.life());
  *request.mutable_spec() = job_.assignment().spec();
  *request.mutable_confinement() = job_.confinement();
  if (job_.step() == proto::STEP_LAUNCH) return request;
  if (!host_.criu) return host_.criu.error();
  request.mutable_criu()->Assign(host_.criu->command.begin(), host_.criu->command.end());
  request.set_image(job_.step() == proto::STEP_DUMP ? job_.dumps() : job_.image());
  if (job_.step() == proto::STEP_DUMP && keeps_locally(job_, job_.image()))
    request.set_previous_image(job_.image());
  if (job_.step() == proto::STEP_DUMP) *request.mutable_needs() = needs();
  request.set_timeout_s(kCriuAllowance.count() +
                        static_cast<double>(host_.info.memory_bytes()) / kSlowestDiskBytesPerSecond);
  return request;
}

Attempt StepRunner::ask(const proto::SupervisorRequest& request) const {
  return ask_supervisor(directory_, host_.supervisors(), request);
}

Attempt StepRunner::launch() {
  if (is_adopted(job_)) {
    if (const auto taken = site_.take_in(); !taken) return Setback(Kind::kLasting, taken.error().message);
    let_run();
    return {};
  }
  TRY(site_.prepare());
  TRY(site_.allow_gpus(granted()));
  TRY(site_.limit({}));
  proto::SupervisorRequest launching = TRY(request());
  const auto environment = job_environment(job_, host_.config, directory_.kit(job_.confinement()));
  launching.mutable_spec()->mutable_environment()->Assign(environment.begin(), environment.end());
  if (Attempt setback = ask(launching)) return setback;
  let_run();
  return {};
}

void StepRunner::let_run() {
  outcome_.at = read_clocks();
  site_.set_seated(true);
}

Attempt StepRunner::pause() {
  const auto drain = [&]() -> Result<> {
    site_.set_seated(false);
    Gate gate = TRY(site_.gate());
    return gate.pause(site_.own_pids(), host_.config.lock_timeout);
  };
  const Result<> drained = drain();
  if (drained || site_.has_ended()) return {};
  site_.set_seated(true);
  return drained.error();
}

Attempt StepRunner::warn() {
  const auto init = directory_.find_init();
  // After a crash, an exit may be the answer to this very warning.
  const std::string life = std::to_string(job_.life());
  const auto exit = directory_.read_exit();
  if (exit && read_file(directory_.warned()).value_or("") != life) outcome_.exit_code = exit->code;
  if (!init || exit) return {};
  (void)replace_file(directory_.warned(), life);
  const proto::JobSpec& spec = job_.assignment().spec();
  // A paused job needs its GPU to save its state.
  site_.set_seated(true);
  if (!is_adopted(job_)) init->signal(warning_notice());
  signal_all(*site_.processes(), spec.has_signal() ? spec.signal() : SIGTERM,
             is_adopted(job_) ? 0 : init->pid());
  return {};
}

Attempt StepRunner::reap() {
  const bool by_itself = site_.has_ended();
  if (ckpt::is_called_off(directory_.criu_work())) kill_supervisor(directory_);
  TRY(site_.clear());
  outcome_ = read_remains(directory_);
  if (!by_itself) outcome_.at = read_clocks();
  if (by_itself && in_stint(job_)) allow_for_clock_step(job_.began(), outcome_.at);
  if (job_.status().holds_gpus()) wait_until([&] { return !dead_process_on_gpus(); }, kGpuRelease);
  prune_images();
  return {};
}

bool StepRunner::dead_process_on_gpus() const {
  return host_.nvml && std::any_of(job_.gpus().begin(), job_.gpus().end(), [&](const std::string& gpu) {
           const auto listed = host_.nvml->compute_processes(gpu).value_or({});
           return std::any_of(listed.begin(), listed.end(),
                              [](const auto& p) { return !ckpt::is_alive(p.pid); });
         });
}

Attempt StepRunner::inspect() {
  undo_late_lock();
  // This also mends a page that the job has damaged.
  site_.set_seated(job_.status().state() == proto::STATE_RUNNING);
  outcome_.obstacles = site_.obstacles(false);
  prune_images();
  return {};
}

Now read_clocks() { return {unix_now(), monotonic_now()}; }

Outcome run_step(const Host& host, const JobDirectory& directory, const proto::JobRecord& job) {
  return StepRunner(host, directory, job).run();
}

Outcome read_remains(const JobDirectory& directory) {
  Outcome remains{.at = read_clocks()};
  if (const auto exit = directory.read_exit()) {
    // File times come from a clock that can be a tick behind.
    constexpr double kTick = 0.01;
    const double ago = std::max(0.0, remains.at.unix_time - exit->unix_time - kTick);
    remains.exit_code = exit->code;
    remains.at = {remains.at.unix_time - ago, remains.at.monotonic - Seconds(ago)};
  }
  return remains;
}

}  // namespace gpurota::agent
