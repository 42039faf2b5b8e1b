#include "agent/steps/job_site.h"

#include <algorithm>

#include "agent/boot.h"
#include "agent/lease.h"
#include "agent/logic/job_record.h"
#include "agent/sandbox/device_filter.h"
#include "agent/sandbox/kit_folder.h"
#include "agent/sandbox/process_tree.h"
#include "agent/steps/supervisor_client.h"
#include "base/files.h"
#include "base/log.h"
#include "base/ranges.h"
#include "ckpt/obstacles.h"
#include "ckpt/parking/park.h"
#include "ckpt/procfs.h"
#include "proto/stored.h"

namespace gpurota::agent {

namespace {

constexpr Seconds kSupervisorExit{30};
constexpr Seconds kBreachTime{1};

proto::Obstacle obstacle(proto::JobState rung, const std::string& cause) {
  proto::Obstacle made;
  made.set_rung(rung);
  made.set_cause(cause);
  return made;
}

}  // namespace

std::optional<Cgroup> JobSite::cgroup() const {
  if (job_.confinement().cgroup().empty()) return std::nullopt;
  return Cgroup(job_.confinement().cgroup());
}

std::unique_ptr<ckpt::JobProcesses> JobSite::processes() const {
  const JobLease lease(directory_);
  if (const auto own = cgroup()) return lease.guard(std::make_unique<Cgroup>(*own));
  const proto::Life life = directory_.read_life().value_or(proto::Life());
  const ProcessTree tree(life.pid(), life.start_ticks());
  if (is_adopted(job_))
    return std::make_unique<AdoptedProcesses>(tree, job_.assignment().spec().owner().uid());
  return lease.guard(std::make_unique<ProcessTree>(tree));
}

bool JobSite::has_process(pid_t pid) const {
  if (const auto own = cgroup()) {
    const std::vector<pid_t> pids = own->pids();
    return std::binary_search(pids.begin(), pids.end(), pid);
  }
  const auto life = directory_.read_life();
  if (!life || (is_adopted(job_) && ckpt::real_uid(pid) != job_.assignment().spec().owner().uid()))
    return false;
  for (auto stat = read_process_stat(pid); stat; stat = read_process_stat(pid = stat->parent)) {
    if (pid == life->pid()) return stat->start_ticks == life->start_ticks();
  }
  return false;
}

std::vector<pid_t> JobSite::own_pids() const {
  std::vector<pid_t> own;
  for (const pid_t pid : processes()->pids()) {
    if (const auto nested = ckpt::nested_pids(pid); !nested.empty()) own.push_back(nested.back());
  }
  return own;
}

bool JobSite::has_ended(Seconds timeout) const {
  const auto init = directory_.find_init();
  return !init || init->ended(timeout);
}

Result<> JobSite::prepare() const {
  const auto own = cgroup();
  return own ? own->create() : Result<>();
}

Result<> JobSite::take_in() const {
  const proto::JobSpec& spec = job_.assignment().spec();
  const proto::Adoption& process = spec.adoption();
  if (directory_.read_life()) return {};
  if (process.boot_id() != boot_id() || !Process::open(process.pid(), process.start_ticks())) {
    return fail("its process ended while it waited");
  }
  TRY(make_directories(directory_.kit({}), 0755));
  TRY(Gate::create(directory_.kit({}) + std::string(kit::kControlPage), spec.owner().uid(),
                   spec.owner().gid()));
  proto::Life life;
  life.set_number(job_.life());
  life.set_pid(process.pid());
  life.set_start_ticks(process.start_ticks());
  life.set_boot_id(boot_id());
  life.set_ready(true);
  return proto::save_message(directory_.life(), life);
}

Result<> JobSite::allow_gpus(const std::vector<std::string>& gpus) const {
  const auto own = cgroup();
  if (!own || !job_.confinement().device_filter()) return {};
  return filter_devices(*own, host_.devices_of(host_.all_uuids()), host_.devices_of(gpus));
}

Result<> JobSite::limit(Bytes parked) const {
  const auto own = cgroup();
  if (!own) return {};
  const proto::JobSpec& spec = job_.assignment().spec();
  const double part = (spec.share_gpu() ? weight_of(spec) / 100.0 : 1) * std::max(job_.gpus_size(), 1) /
                      std::max(host_.info.gpus_size(), 1);
  const auto proportional = static_cast<uint64_t>(part * static_cast<double>(host_.info.memory_bytes()));
  return own->set_limits(spec.has_cpus() ? spec.cpus() : part * host_.info.cpus(),
                         Bytes{spec.has_memory_bytes() ? spec.memory_bytes() : proportional} + parked);
}

Result<> JobSite::clear() const {
  // What an adopted process has left running is not ours to end, and must not be left at a closed gate.
  const bool spared = is_adopted(job_) && job_.ending() == proto::ENDING_NONE;
  if (!spared) TRY(kill_all(*processes()));
  host_.seating.unseat(job_.status().job());
  if (auto left = spared ? gate() : Error()) (void)left->open();
  TRY(await_supervisor_end(directory_, kSupervisorExit));
  if (const auto own = cgroup()) TRY(own->remove());
  // A job can leave files there that it has made unremovable, which is no reason to keep its GPUs.
  if (const auto removed = remove_tree(directory_.kit({})); !removed)
    log::warn("{}", removed.error().message);
  return {};
}

Result<Gate> JobSite::gate() const {
  const KitFolder folder = TRY(KitFolder::open(directory_, job_.confinement()));
  return Gate::attach(folder.path(kit::kControlPage));
}

void JobSite::set_seated(bool seated) const {
  const proto::JobSpec& spec = job_.assignment().spec();
  const auto work_gate = [&]() -> Result<> {
    if (!seated) host_.seating.unseat(job_.status().job());
    Gate found = TRY(gate());
    if (!seated) return found.close();
    const Bytes limit{spec.gpu_memory_bytes()};
    TRY(found.set_memory_limit(limit));
    return host_.seating.slicer().seat({.job = job_.status().job(),
                                        .gpus = {job_.gpus().begin(), job_.gpus().end()},
                                        .shared = spec.share_gpu(),
                                        .weight = weight_of(spec),
                                        .serve = spec.job_class() == proto::CLASS_SERVE,
                                        .memory_limit = limit},
                                       std::move(found));
  };
  if (const auto worked = work_gate(); !worked && !has_ended()) {
    log::warn("job {}: cannot work its gate: {}", job_.status().job(), worked.error().message);
  }
}

pid_t JobSite::ungated_process() const {
  const auto page = gate();
  const std::vector<pid_t> pids = processes()->pids();
  if (!host_.nvml) return 0;
  for (const std::string& gpu : job_.gpus()) {
    for (const Nvml::ComputeProcess& process : host_.nvml->compute_processes(gpu).value_or({})) {
      const bool own = contains(pids, process.pid);
      if (own && !ckpt::mappings_of(process.pid).empty() && !(page && page->is_mapped_by(process.pid)))
        return process.pid;
    }
  }
  return 0;
}

std::optional<std::string> JobSite::breach() const {
  const proto::JobSpec& spec = job_.assignment().spec();
  const Bytes limit{spec.gpu_memory_bytes()};
  const std::vector<pid_t> pids = processes()->pids();
  for (const std::string& gpu : job_.gpus()) {
    const Bytes used = host_.nvml ? ckpt::used_by(*host_.nvml, gpu, pids).value_or({}) : Bytes();
    if (used <= limit) continue;
    return fmt::format("it had {} on {}, over its --gpu-memory of {}", format_size(used), gpu,
                       format_size(limit));
  }
  const pid_t pid = spec.share_gpu() ? ungated_process() : 0;
  if (pid != 0) return ckpt::describe_process(pid) + " used a shared GPU without the shim";
  return std::nullopt;
}

std::optional<std::string> JobSite::offence() const {
  // It has to last: a context that the shim refuses exists for a moment, and so does one that an exec has
  // left.
  std::optional<std::string> found;
  if (!wait_until([&] { return !(found = breach()); }, kBreachTime)) return found;
  return host_.seating.slicer().figures(job_.status().job()).value_or(SliceFigures()).offence;
}

std::optional<std::string> JobSite::park_obstacle(const std::vector<pid_t>& pids) const {
  const auto page = gate();
  if (const pid_t pid = page ? page->user_of_managed_memory().value_or(0) : 0; pid != 0) {
    return fmt::format("pid {} uses managed memory, which the driver cannot checkpoint", pid);
  }
  if (job_.confinement().device_filter() && host_.driver_major() < kMoveDriver &&
      static_cast<size_t>(job_.gpus_size()) < host_.gpus.size()) {
    return fmt::format("a driver before {} cannot checkpoint a job that is kept from some of its host's GPUs",
                       kMoveDriver);
  }
  return ckpt::park_obstacle(pids);
}

std::vector<proto::Obstacle> JobSite::obstacles(bool parked) const {
  std::vector<proto::Obstacle> found;
  const auto init = directory_.find_init();
  if (!init) return found;
  ckpt::StoreSubject subject{
      .init = init->pid(), .pids = processes()->pids(), .owner = job_.assignment().spec().owner().uid()};
  if (parked) {
    subject.device_directory = host_.config.device_directory;
    // Any other park must hand its GPUs over, whatever has become of a file server.
    subject.may_wait = job_.step() == proto::STEP_DUMP || job_.step_goal() == proto::GOAL_EVACUATE;
  } else if (const auto cause = park_obstacle(subject.pids)) {
    found.push_back(obstacle(proto::STATE_PARKED, *cause));
  }
  if (host_.abilities().store() && job_.confinement().namespaces()) {
    if (const auto cause = ckpt::store_obstacle(subject))
      found.push_back(obstacle(proto::STATE_STORED, *cause));
  }
  return found;
}

}  // namespace gpurota::agent
