#include "scheduler/leader/clock.h"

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

}  // namespace gpurota::leader
