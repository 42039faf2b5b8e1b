#include "scheduler/policy/search/parts.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "scheduler/policy/search/placement.h"

namespace gpurota::policy {

std::vector<Job*> parts_of(Cluster& cluster, const Job& whole) {
  std::vector<Job*> parts;
  for (const JobId id : whole.spec.parts) {
    Job* part = cluster.find(id);
    if (part == nullptr || part->holds_gpus()) return {};
    parts.push_back(part);
  }
  const auto fussiness = [](const Job* job) {
    const JobSpec& spec = job->spec;
    return std::tuple(job->bound_to != nullptr, job->gpu_type != 0, spec.gpu_memory.count, spec.gpus,
                      spec.memory.count, spec.cpus);
  };
  std::stable_sort(parts.begin(), parts.end(),
                   [&](const Job* a, const Job* b) { return fussiness(a) > fussiness(b); });
  return parts;
}

std::optional<std::string> impossible_together(const Cluster& cluster, const JobSpec& whole,
                                               const std::vector<JobSpec>& parts) {
  if (auto why = cluster.hosts.impossible(whole)) return why;
  // The very search that will place them, so that nothing is accepted which would wait for ever.
  Cluster empty(cluster.accounts.budgets(), cluster.now, cluster.order);
  for (const Host* host : cluster.hosts.all()) {
    if (!host->known) continue;
    HostSpec spec = host->spec;
    spec.open = true;
    for (GpuSpec& gpu : spec.gpus) gpu.available = true;
    empty.set_host(empty.hosts.named(spec.name), spec, true);
  }
  for (const JobSpec& part : parts) empty.add(part, {});
  Job job = empty.describe(whole, {});
  if (best_offer(empty, {.job = &job, .tier = Tier::kUnallocated}, Reach::kBound)) return std::nullopt;
  return fmt::format(
      "its {} replicas do not fit together {}, given each host's GPU types, GPUs, CPUs and memory",
      parts.size(), whole.same.empty() ? "on the cluster" : "in any one " + whole.same);
}

}  // namespace gpurota::policy
