#include "scheduler/policy/search/headroom.h"

#include "scheduler/policy/search/claim.h"

namespace gpurota::policy {
namespace {

/// In a smaller cluster even one GPU is too much to set aside.
constexpr int kLeastGpus = 48;
constexpr int kGpusPerDebugGpu = 512;
/// The part of the cluster that is kept for bursts of new small jobs.
constexpr double kForNewJobs = 0.06;
/// The part that may stand idle for want of the GPUs beside it.
constexpr double kMostIdle = 0.005;

bool leaves_headroom(const Cluster& cluster, const Claim& claim) {
  const Job& job = *claim.job;
  const int gpus = cluster.hosts.gpus();
  if (gpus < kLeastGpus || claim.tier == Tier::kDebug || job.bound_to != nullptr || job.has_reservation() ||
      job.spec.replaces)
    return false;
  if (job.spec.gpus == 1) return claim.allocated() && headroom_is_for_debug(cluster);
  if (job.spec.gpus > cluster.hosts.largest() || (claim.allocated() && (job.fresh || claim.owed_now)))
    return false;
  if (cluster.fillers == 0 && cluster.free_gpus > kMostIdle * gpus) return false;
  return cluster.quick_unallocated_jobs + cluster.free_gpus - job.spec.gpus < kForNewJobs * gpus;
}

}  // namespace

bool headroom_is_for_debug(const Cluster& cluster) {
  const int gpus = cluster.hosts.gpus();
  return gpus >= kLeastGpus && cluster.last_debug_job >= cluster.now - cluster.accounts.budgets().lookback &&
         cluster.quick_jobs + cluster.free_gpus <= 1 + gpus / kGpusPerDebugGpu;
}

bool leaves_free_gpus(const Cluster& cluster, const Claim& claim) {
  return cluster.fillers > 0 && leaves_headroom(cluster, claim);
}

bool leaves_holder(const Cluster& cluster, const Claim& claim, const Job& holder) {
  return holder.quick && (claim.job->spec.gpus == 1 || !holder.allocated) && leaves_headroom(cluster, claim);
}

}  // namespace gpurota::policy
