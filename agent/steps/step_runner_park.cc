// The steps that take a job's memory off its GPUs, and put it back.

#include <fcntl.h>

#include <algorithm>

#include "agent/logic/job_idle.h"
#include "agent/logic/job_record.h"
#include "agent/steps/awake_job.h"
#include "agent/steps/step_runner.h"
#include "base/files.h"
#include "base/log.h"
#include "base/ranges.h"
#include "ckpt/procfs.h"

namespace gpurota::agent {

using ckpt::Attempt;

namespace {

constexpr Seconds kCrashReport{1};

bool is_on_gpus(const Nvml& nvml, const ckpt::JobProcesses& job, const std::vector<std::string>& gpus) {
  const std::vector<pid_t> pids = job.pids();
  for (const std::string& gpu : gpus) {
    for (const Nvml::ComputeProcess& process : nvml.compute_processes(gpu).value_or({})) {
      if (contains(pids, process.pid)) return true;
    }
  }
  return false;
}

}  // namespace

Result<ckpt::ParkTools> StepRunner::park_tools() const {
  if (!host_.nvml) return host_.nvml.error();
  return ckpt::ParkTools{*host_.nvml, host_.mover, host_.memory};
}

proto::ParkedState StepRunner::park_so_far() const {
  proto::ParkedState state;
  if (state.ParseFromString(read_file(directory_.parking()).value_or("")) && state.incarnation() == stint())
    return state;
  state.Clear();
  state.set_incarnation(stint());
  for (const std::string& gpu : job_.gpus()) state.add_gpus()->set_gpu(gpu);
  return state;
}

uint64_t StepRunner::stint() const { return job_.status().stints().rbegin()->incarnation(); }

std::unique_ptr<ckpt::JobProcesses> StepRunner::to_park() const {
  if (is_interactive(job_)) return std::make_unique<AwakeJob>(site_, job_);
  return site_.processes();
}

Attempt StepRunner::note_locking() {
  proto::ParkedState noted;
  const std::string path = directory_.locking();
  if (noted.ParseFromString(read_file(path).value_or("")) && noted.incarnation() == stint())
    return check_for_crash(noted, false);
  noted.Clear();
  noted.set_incarnation(stint());
  for (const pid_t pid : site_.processes()->pids()) {
    if (ckpt::maps_driver(pid)) noted.add_processes(ckpt::pid_in_job(pid));
  }
  const Fd note = TRY(open_file(path, O_WRONLY | O_CREAT | O_TRUNC));
  TRY(write_all(note.get(), noted.SerializeAsString()));
  return {};
}

void StepRunner::undo_late_lock() const {
  if (!path_exists(directory_.unlock_due())) return;
  // The driver answers these only after the lock, if that is still under way.
  const auto pids = host_.mover.cuda_processes(site_.processes()->pids());
  if (pids && !host_.mover.unlock(*pids)) (void)remove_tree(directory_.unlock_due());
}

Attempt StepRunner::park() {
  const ckpt::ParkTools tools = TRY(park_tools());
  proto::ParkedState& state = outcome_.parked = park_so_far();
  if (state.processes().empty()) {
    outcome_.obstacles = site_.obstacles(false);
    for (const proto::Obstacle& obstacle : *outcome_.obstacles) {
      if (obstacle.rung() == proto::STATE_PARKED) return Setback(Kind::kLasting, obstacle.cause());
    }
  }
  if (Attempt crash = note_locking()) return crash;
  site_.set_seated(false);
  auto job = to_park();
  if (is_interactive(job_) && state.processes().empty()) {
    if (const auto quiet = let_calls_end(site_, job_); !quiet) {
      (void)remove_tree(directory_.locking());
      site_.set_seated(true);
      return quiet.error();
    }
  }
  Attempt setback = ckpt::park(tools, *job, state, [&]() -> Result<> {
    outcome_.at = read_clocks();
    host_.seating.slicer().vacated(job_.status().job());
    TRY(site_.limit(ckpt::total_used(state)));
    return replace_file(directory_.parking(), state.SerializeAsString());
  });
  job.reset();
  if (setback && setback->kind == Kind::kLost) return setback;
  if (Attempt crash = check_for_crash(state, !setback)) return crash;
  if (setback) (void)rename_path(directory_.locking(), directory_.unlock_due());
  (void)remove_tree(directory_.locking());
  if (const auto exit = directory_.read_exit()) {
    outcome_.exit_code = exit->code;
    (void)site_.processes()->thaw();
    return {};
  }
  if (setback) {
    (void)remove_tree(directory_.parking());
    (void)site_.limit({});
    site_.set_seated(job_.status().state() == proto::STATE_RUNNING);
    return setback;
  }
  shut_out();
  outcome_.obstacles = site_.obstacles(true);
  return job_.step_goal() == proto::GOAL_EVACUATE ? return_if_unstorable() : std::nullopt;
}

Attempt StepRunner::return_if_unstorable() {
  if (outcome_.obstacles->empty()) return {};
  proto::JobRecord parked = job_;
  *parked.mutable_parked() = outcome_.parked;
  parked.set_step(proto::STEP_UNPARK);
  const Attempt stuck = run_step(host_, directory_, parked).setback;
  if (stuck) return stuck->kind == Kind::kLost ? stuck : std::nullopt;
  return Setback(Kind::kLasting, outcome_.obstacles->front().cause());
}

void StepRunner::shut_out() const {
  if (const auto denied = site_.allow_gpus({}); !denied) log::warn("{}", denied.error().message);
}

bool StepRunner::all_alive(const proto::ParkedState& state) const {
  // Its user ends processes whenever they please.
  if (is_interactive(job_)) return true;
  std::vector<pid_t> alive = site_.processes()->pids();
  std::transform(alive.begin(), alive.end(), alive.begin(), ckpt::pid_in_job);
  const auto lives = [&](pid_t pid) { return contains(alive, pid); };
  return std::all_of(state.processes().begin(), state.processes().end(), lives);
}

Attempt StepRunner::check_for_crash(const proto::ParkedState& state, bool frozen) {
  if (all_alive(state)) return {};
  const auto job = site_.processes();
  (void)job->thaw();
  outcome_.process_vanished = !site_.has_ended(kCrashReport);
  if (outcome_.process_vanished && frozen) (void)job->freeze();
  const auto exit = directory_.read_exit();
  if (!exit || exit->code == 0) return {};
  return Setback(Kind::kLost,
                 fmt::format("it ended with code {} during a checkpoint call of the driver", exit->code));
}

ckpt::PairForm StepRunner::pair_form() const {
  return host_.moves.proven().value_or(job_.move_failures() % 2 == 0 ? ckpt::PairForm::kVisible
                                                                     : ckpt::PairForm::kPermutation);
}

ckpt::GpuPairs StepRunner::pairs(ckpt::PairForm form) const {
  if (!must_move(job_)) return {};
  std::vector<std::string> former;
  for (const proto::GpuUse& use : job_.parked().gpus()) former.push_back(use.gpu());
  const auto& old_host = job_.parked().host_gpus();
  return ckpt::pair_across_hosts(former, granted(), {old_host.begin(), old_host.end()}, host_.all_uuids(),
                                 form);
}

Attempt StepRunner::unpark() {
  const ckpt::ParkTools tools = TRY(park_tools());
  const auto job = to_park();
  const ckpt::PairForm form = pair_form();
  const ckpt::GpuPairs moves = pairs(form);
  const auto put_back = [&]() -> Attempt {
    const Slicer::Hold no_allocations = host_.seating.slicer().hold_allocations(granted());
    TRY(ckpt::check_room(tools, *job, job_.parked(), moves));
    TRY(site_.allow_gpus(granted()));
    outcome_.thawed = true;
    Attempt setback = ckpt::unpark(tools, *job, job_.parked(), moves);
    outcome_.move_refused = setback && !moves.empty();
    return setback ? setback : check_for_crash(job_.parked(), false);
  };
  if (Attempt setback = put_back()) {
    if (const auto frozen = job->freeze(); !frozen)
      log::warn("job {}: {}", job_.status().job(), frozen.error().message);
    shut_out();
    // An earlier agent's calls may have brought it back, and a driver that does not answer cannot say so.
    if (setback->kind != Kind::kLost &&
        !wait_until([&] { return !is_on_gpus(tools.nvml, *job, granted()); }, kGpuRelease))
      return Setback(Kind::kLost, setback->message + ", and its memory is on its GPUs");
    return setback;
  }
  if (!moves.empty() && !site_.has_ended()) host_.moves.prove(form);
  // After a checkpoint the stint goes on, and its next park must not take up where this one left off.
  (void)remove_tree(directory_.parking());
  if (job_.status().state() != proto::STATE_PAUSED) let_run();
  (void)site_.limit({});
  return {};
}

}  // namespace gpurota::agent
