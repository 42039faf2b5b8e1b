// A restored ledger is behind the hosts. Where they know more of a job, it takes their word.
#pragma once

#include "scheduler/leader/state.h"

namespace gpurota::leader {

struct Rewound {
  Seconds age{};
  size_t held = 0;
  JobId next_job = 0;
};

/// Puts the epoch and the job ids past any that were used since the backup, and holds every job, since it may
/// have run since. `issued` is the highest id that is known to have been used, or 0.
Rewound mark_restored(Ledger& ledger, JobId issued, double wall);

/// Whether the ledger was restored so lately that a job which it does not have may live on an absent host.
bool may_lack_jobs(State& state);

/// Comes before the reports of a Hello are taken, and returns those that are to be. Unless the ledger was
/// restored, it changes nothing.
proto::Hello catch_up(State& state, Host& host, const proto::Hello& hello);

}  // namespace gpurota::leader
