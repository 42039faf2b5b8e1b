#include "scheduler/policy/round/opening.h"

#include <algorithm>

namespace gpurota::policy {
namespace {

void add_shared_gpu(Opening& opening, const Host& host, int gpu, Time now) {
  int unprotected = kWholeGpu;
  for (const Seat& seat : host.held.seats) {
    if ((seat.gpus & only(gpu)) != 0 && seat.job->protected_until > now) unprotected -= seat.job->spec.weight;
  }
  opening.weight = std::max(opening.weight, kWholeGpu - host.held.taken(gpu).weight);
  opening.unprotected_weight = std::max(opening.unprotected_weight, unprotected);
}

}  // namespace

Opening opening_on(const Cluster& cluster, std::span<Host* const> hosts) {
  Opening opening;
  for (const Host* host : hosts) {
    GpuMask unprotected = host->usable & ~host->promised.gpus;
    for (const Seat& seat : host->held.seats) {
      if (seat.job->protected_until > cluster.now) unprotected &= ~seat.gpus;
    }
    opening.gpus = std::max(opening.gpus, count(unprotected));
    const GpuMask whole = host->room() & unprotected;
    if ((whole & ~host->reserved.gpus) != 0) opening.until = kNever;
    for (const Seat& seat : host->reserved.seats) {
      if ((seat.gpus & whole) != 0) opening.until = std::max(opening.until, seat.job->reserved_for);
    }
    if ((host->room() & ~host->held.gpus) != 0) opening.weight = opening.unprotected_weight = kWholeGpu;
    for_each_gpu(host->room() & host->held.gpus,
                 [&](int gpu) { add_shared_gpu(opening, *host, gpu, cluster.now); });
    if (opening.until == kNever && opening.gpus == cluster.hosts.largest() && opening.weight == kWholeGpu)
      break;
  }
  return opening;
}

}  // namespace gpurota::policy
