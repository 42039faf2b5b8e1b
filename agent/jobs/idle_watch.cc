#include "agent/jobs/idle_watch.h"

#include <algorithm>
#include <csignal>
#include <thread>
#include <utility>

#include "agent/lease.h"
#include "agent/logic/job_record.h"
#include "base/log.h"
#include "ckpt/procfs.h"

namespace gpurota::agent {

namespace {

/// NVML averages over up to a second.
constexpr Seconds kSampleGap{0.5};
constexpr Seconds kTrespassGap{1};
constexpr Seconds kInspectionGap{30};
constexpr Seconds kSearchPatience{0.005};

/// A process that Ctrl-Z has stopped wants nothing until it is continued.
bool has_live_caller(const std::vector<pid_t>& pids) {
  return std::any_of(pids.begin(), pids.end(), [](pid_t pid) {
    const char state = read_process_stat(pid).value_or({}).state;
    return state != 'T' && state != 't' && ckpt::maps_driver(pid);
  });
}

/// The device filter only refuses new opens, and not every host has one.
void kill_trespassers(const Host& host, const JobSite& site, const proto::JobRecord& job) {
  if (!host.nvml) return;
  for (const std::string& gpu : host.all_uuids()) {
    for (const Nvml::ComputeProcess& listed : host.nvml->compute_processes(gpu).value_or({})) {
      const auto process = Process::open(listed.pid);
      if (!process || !site.has_process(listed.pid)) continue;
      log::warn("job {} is parked, so {} is killed for using {}", job.status().job(),
                ckpt::describe_process(listed.pid), gpu);
      process->signal(SIGKILL);
    }
  }
}

}  // namespace

GpuUseSeen IdleWatch::look(const Host& host, const JobDirectory& directory, const proto::JobRecord& job,
                           bool working) {
  const JobSite site(host, directory, job);
  const Seconds now = monotonic_now();
  GpuUseSeen seen;
  // A park that has failed starts the count again, too.
  if (job.status().state() != proto::STATE_RUNNING || job.idling()) used_at_.reset();
  if (job.status().state() != proto::STATE_PARKED) {
    search_ = {};
    caller_found_ = false;
  }
  if (working) return seen;
  if (job.status().state() == proto::STATE_RUNNING) {
    if (is_using_gpus(host, site, job) || !used_at_) used_at_ = now;
    seen.quiet = now - used_at_.value_or(now);
  } else if (job.status().state() == proto::STATE_PARKED) {
    if (const auto gate = site.gate()) seen.call_waits = gate->was_called() && finds_caller(site);
    if (is_at_rest(job) && !job.image_is_current() && JobLease(directory).left() > Seconds(0))
      tend(host, site, job);
    seen.inspection_due = now > Seconds(job.inspect_at()) + kInspectionGap;
  }
  return seen;
}

bool IdleWatch::finds_caller(const JobSite& site) {
  Seconds patience{};
  if (!search_.valid()) {
    std::packaged_task<bool()> task([pids = site.processes()->pids()] { return has_live_caller(pids); });
    search_ = task.get_future();
    std::thread(std::move(task)).detach();
    patience = kSearchPatience;
  }
  if (search_.wait_for(patience) == std::future_status::ready) caller_found_ = search_.get();
  return caller_found_;
}

bool IdleWatch::is_using_gpus(const Host& host, const JobSite& site, const proto::JobRecord& job) {
  if (auto gate = site.gate(); gate && gate->was_called()) {
    // Once a park is coming, the call may be the one that it holds up.
    if (job.step() == proto::STEP_NONE && !is_unsettled(job)) (void)gate->forget_calls();
    return true;
  }
  if (!host.nvml || monotonic_now() < sampled_at_ + kSampleGap) return false;
  sampled_at_ = monotonic_now();
  const uint64_t since = std::exchange(last_sample_, static_cast<uint64_t>(unix_now() * 1e6));
  return std::any_of(job.gpus().begin(), job.gpus().end(), [&](const std::string& gpu) {
    if (!job.assignment().spec().share_gpu()) return host.nvml->utilisation(gpu).value_or(0) > 0;
    const auto used = host.nvml->process_utilisation(gpu, since).value_or({}).by_pid;
    return std::any_of(used.begin(), used.end(),
                       [&](const auto& entry) { return entry.second > 0 && site.has_process(entry.first); });
  });
}

void IdleWatch::tend(const Host& host, const JobSite& site, const proto::JobRecord& job) {
  // Not through the site, whose thaw may wait for a lease.
  if (thawed_after_dump_ != job.dumps() && !job.confinement().cgroup().empty() && site.allow_gpus({}) &&
      Cgroup(job.confinement().cgroup()).thaw()) {
    thawed_after_dump_ = job.dumps();
  }
  if (monotonic_now() < sampled_at_ + kTrespassGap) return;
  sampled_at_ = monotonic_now();
  kill_trespassers(host, site, job);
}

}  // namespace gpurota::agent
