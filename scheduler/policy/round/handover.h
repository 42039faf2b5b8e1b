// From a placement in hand to a start: preempting its victims, holding its GPUs, and making room in memory.
#pragma once

#include <string>

#include "scheduler/policy/search/placement.h"

namespace gpurota::policy {

void start_job(Cluster& cluster, Job& job, const Seats& seats, bool allocated, std::string reason,
               Plan& plan);

/// Preempts the offer's victims, or moves them, and promises its seats to the claim's job.
void begin_handover(Cluster& cluster, const Claim& claim, const Offer& offer, bool move, Plan& plan);

/// Starts each job whose promised seats have come free, and puts back in the queue each whose seats never
/// will.
void finish_handovers(Cluster& cluster, Plan& plan);

}  // namespace gpurota::policy
