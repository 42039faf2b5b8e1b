#include "scheduler/leader/ledger/clock.h"

#include <algorithm>

#include "proto/ledger.pb.h"

namespace gpurota::leader {

Seconds ledger_offset(const proto::ClockEntry& last, const std::string& boot, Moment now) {
  // Only across a reboot does the wall clock say how long there was no leader. An empty record makes ledger
  // time start at Unix time.
  const bool same_boot = !boot.empty() && last.boot() == boot;
  const double away = same_boot ? now.steady.count() - last.steady_s() : now.wall - last.wall();
  return Seconds(last.ledger_at() + std::max(away, 0.0)) - now.steady;
}

proto::ClockEntry carried_over(const proto::ClockEntry& last, Seconds away, const std::string& boot,
                               Moment now) {
  // The steady clock is better still, since it never steps.
  if (!boot.empty() && last.boot() == boot) return last;
  proto::ClockEntry entry;
  entry.set_ledger_at(last.ledger_at() + std::max(away.count(), 0.0));
  entry.set_wall(now.wall);
  entry.set_steady_s(now.steady.count());
  entry.set_boot(boot);
  return entry;
}

}  // namespace gpurota::leader
