// Reservations: a blocked job's right to certain GPUs from the moment when the stints on them may end.
#pragma once

#include "scheduler/policy/search/claim.h"

namespace gpurota::policy {

/// Makes, brings forward or drops the reservation of a job that cannot start now and will be looked at again
/// within `look_interval`. True if that took a search of every host. Needs the accounts ranked.
bool review_reservation(Cluster& cluster, const Claim& claim, Seconds look_interval);

}  // namespace gpurota::policy
