// Which changes are events. What was last told of each job and host is in the ledger, so a new leader neither
// repeats nor skips one. Any user may read events: put nothing in them that `queue` or `hosts` would not
// show.
#pragma once

#include <map>
#include <set>
#include <string>

#include "scheduler/leader/records/event_log.h"

namespace gpurota::leader {

struct Events {
  EventLog log;
  /// What was last told of each host, and of each of its closed GPUs, by the name of that target.
  std::map<std::string, std::map<std::string, std::string>> told;
  std::set<std::string> hosts_to_look_at;
  /// Those that have not yet found this leader, and until when that is no news.
  std::set<std::string> expected;
  policy::Time expected_until{};
};

/// At the start, once the hosts are known.
void load_events(State& state, uint64_t epoch);

/// These two change the job, so call them before it is written.
void announce_submission(State& state, Job& job);
void announce_changes(State& state, Job& job);
/// When it is submitted, and when it has ended.
void announce_array(State& state, const proto::JobView& array);
void announce_budgets(State& state, const proto::BudgetRevision& revision);
void announce_restore(Ledger& ledger, double wall);

/// Has the next flush see whether the host's state has changed.
void watch_host(State& state, const Host& host);
/// Tells of the jobs and hosts that have changed, and returns when to call again.
policy::Time tend_events(State& state);

}  // namespace gpurota::leader
