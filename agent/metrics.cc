#include "agent/metrics.h"

#include <algorithm>

#include "agent/job_map.h"
#include "base/install.h"
#include "base/printable.h"
#include "ckpt/parking/park.h"
#include "proto/names.h"

namespace gpurota::agent {

namespace {

using metrics::Labels;
using metrics::Page;

constexpr size_t kLongestName = 100;

/// The first two are named as dcgm-exporter names them.
Labels labels_of(const proto::Gpu& gpu, const Labels& more = {}) {
  Labels labels{{"gpu", std::to_string(gpu.index())}, {"UUID", gpu.uuid()}};
  labels.insert(labels.end(), more.begin(), more.end());
  return labels;
}

Labels labels_of(const proto::JobRecord& job) {
  const proto::JobSpec& spec = job.assignment().spec();
  const proto::User& owner = spec.owner();
  return {
      {"hpc_job", std::to_string(job.status().job())},
      {"name", cut_short(spec.name(), kLongestName)},
      {"user", owner.name().empty() ? std::to_string(owner.uid()) : cut_short(owner.name(), kLongestName)},
      {"account", spec.account()},
      {"class", proto::name_of(spec.job_class())}};
}

void add_gpus(const Metrics::Sight& sight, Page& page) {
  const auto info = page.gauge("gpurota_gpu_info", "1 for each GPU that the agent gives out.");
  const auto jobs = page.gauge("gpurota_gpu_jobs", "Jobs that hold a GPU.");
  const auto holders = page.gauge("gpurota_gpu_job_info", "1 for each job that holds a GPU.");
  const auto outsiders = page.gauge("gpurota_gpu_outsiders", "Processes that use a GPU outside any job.");
  const auto ailments = page.gauge("gpurota_gpu_ailments", "What is wrong with a GPU.");
  for (const proto::Gpu& gpu : sight.host.gpus()) {
    info.add(1, labels_of(gpu, {{"pci_bus_id", gpu.pci_bus_id()},
                                {"model", gpu.model()},
                                {"host", sight.host.name()},
                                {"type", gpu.type()}}));
    const std::vector<const proto::JobRecord*> on_it = holders_of(gpu, sight.jobs);
    jobs.add(on_it.size(), labels_of(gpu));
    for (const proto::JobRecord* job : on_it) holders.add(1, labels_of(gpu, labels_of(*job)));
    const auto is_here = [&](const auto& each) { return each.gpu() == gpu.uuid(); };
    outsiders.add(std::count_if(sight.status.outsiders().begin(), sight.status.outsiders().end(), is_here),
                  labels_of(gpu));
    std::map<std::string, int> sources;
    for (const proto::Ailment& ailment : sight.status.ailments()) {
      if (is_here(ailment)) ++sources[ailment.source()];
    }
    for (const auto& [source, count] : sources) ailments.add(count, labels_of(gpu, {{"source", source}}));
  }
}

void add_jobs(const Metrics::Sight& sight, Page& page) {
  std::map<proto::JobState, int> counts;
  Bytes parked;
  int unshared = 0;
  for (const proto::JobRecord* job : sight.jobs) {
    const proto::JobState state = job->status().state();
    ++counts[state];
    if (state == proto::STATE_PARKED) parked += ckpt::total_used(job->parked());
    if (!proto::has_ended(state) && !job->share_trouble().empty()) ++unshared;
  }
  const auto jobs = page.gauge("gpurota_agent_jobs", "Jobs on this host.");
  for (const auto state :
       {proto::STATE_RUNNING, proto::STATE_PAUSED, proto::STATE_PARKED, proto::STATE_STORED})
    jobs.add(counts[state], {{"state", std::string(name_of(state))}});
  page.gauge("gpurota_agent_parked_bytes", "GPU memory that parked jobs keep in host memory.")
      .add(parked.count);
  page.gauge("gpurota_agent_unshared_jobs", "Jobs whose latest copy to the shared tier failed.")
      .add(unshared);
}

}  // namespace

Metrics::Metrics() {
  const std::vector<double> bounds{0.01, 0.1, 0.5, 2, 10, 30, 120, 600};
  for (const proto::Step step : {proto::STEP_LAUNCH, proto::STEP_PAUSE, proto::STEP_PARK, proto::STEP_UNPARK,
                                 proto::STEP_DUMP, proto::STEP_FETCH, proto::STEP_RESTORE})
    steps_.emplace(step, Tries{metrics::Durations(bounds)});
}

void Metrics::count_step(proto::Step step, Seconds took, bool failed) {
  const auto counted = steps_.find(step);
  if (counted == steps_.end()) return;
  if (failed) {
    ++counted->second.failures;
  } else {
    counted->second.successes.observe(took);
  }
}

void Metrics::write(const Sight& sight, Page& page) const {
  page.gauge("gpurota_agent_info", "Always 1.")
      .add(1, {{"host", sight.host.name()},
               {"version", std::string(version())},
               {"driver_version", sight.host.driver_version()}});
  page.gauge("gpurota_agent_has_leader", "1 while the agent is connected to a leader.")
      .add(sight.has_leader ? 1 : 0);
  const auto checks = page.gauge("gpurota_agent_check_ok", "1 if that check passed when the agent started.");
  for (const proto::Check& check : sight.host.diagnosis().checks())
    checks.add(check.ok() ? 1 : 0, {{"check", check.name()}});
  add_gpus(sight, page);
  add_jobs(sight, page);
  const auto times = page.histogram("gpurota_agent_step_seconds", "How long the steps that worked took.");
  const auto failures = page.counter("gpurota_agent_step_failures_total", "Steps that failed.");
  for (const auto& [step, tries] : steps_) {
    const Labels labels{{"step", proto::word_of(proto::Step_Name(step), "STEP_")}};
    times.add(tries.successes, labels);
    failures.add(tries.failures, labels);
  }
}

}  // namespace gpurota::agent
