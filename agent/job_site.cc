#include "agent/job_site.h"

#include <algorithm>

#include "agent/sandbox/device_filter.h"
#include "agent/sandbox/process_tree.h"
#include "agent/supervisor_client.h"
#include "base/files.h"
#include "base/log.h"
#include "ckpt/obstacles.h"
#include "ckpt/procfs.h"

namespace gpurota::agent {

namespace {

constexpr Seconds kSupervisorExit{30};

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
  if (const auto own = cgroup()) return std::make_unique<Cgroup>(*own);
  const proto::Life life = directory_.read_life().value_or(proto::Life());
  return std::make_unique<ProcessTree>(life.pid(), life.start_ticks());
}

bool JobSite::has_ended(Seconds timeout) const {
  const auto init = directory_.find_init();
  return !init || init->ended(timeout);
}

Result<> JobSite::prepare() const {
  const auto own = cgroup();
  return own ? own->create() : Result<>();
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
  const double part =
      static_cast<double>(std::max(job_.gpus_size(), 1)) / std::max(host_.info.gpus_size(), 1);
  const auto proportional = static_cast<uint64_t>(part * static_cast<double>(host_.info.memory_bytes()));
  return own->set_limits(spec.has_cpus() ? spec.cpus() : part * host_.info.cpus(),
                         Bytes{spec.has_memory_bytes() ? spec.memory_bytes() : proportional} + parked);
}

Result<> JobSite::clear() const {
  TRY(kill_all(*processes()));
  TRY(await_supervisor_end(directory_, kSupervisorExit));
  if (const auto own = cgroup()) TRY(own->remove());
  // A job can leave files there that it has made unremovable, which is no reason to keep its GPUs.
  if (const auto removed = remove_tree(directory_.kit({})); !removed)
    log::warn("{}", removed.error().message);
  return {};
}

Result<Gate> JobSite::gate() const {
  const std::string page = directory_.kit(job_.confinement()) + std::string(kit::kControlPage);
  if (!job_.confinement().namespaces()) return Gate::attach(page);
  const auto init = directory_.find_init();
  auto gate = init ? Gate::attach(ckpt::proc_path(init->pid(), "root") + page) : Error();
  // Had the init ended first, its pid might have led into some other process's files.
  if (!init || init->ended()) return fail("its processes have ended");
  return gate;
}

void JobSite::set_gate(bool opened) const {
  auto found = gate();
  const Result<> set = !found ? found.error() : opened ? found->open() : found->close();
  if (!set && !has_ended())
    log::warn("job {}: cannot work its gate: {}", job_.status().job(), set.error().message);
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
