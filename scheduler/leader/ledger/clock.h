// Ledger time: seconds that look like Unix time, but never step and run on from one leader to the next.
#pragma once

#include <string>

#include "base/units.h"

namespace gpurota::proto {
class ClockEntry;
}

namespace gpurota::leader {

/// A reading of the leader's two clocks.
struct Moment {
  /// Since this host booted.
  Seconds steady{};
  /// Unix seconds.
  double wall = 0;
};

/// Only for what stands outside the service.
inline Moment read_clocks() { return {monotonic_now(), unix_now()}; }

/// What to add to the steady clock of this `boot` to get ledger time. `last` is the previous leader's
/// record, and is empty for a new ledger.
Seconds ledger_offset(const proto::ClockEntry& last, const std::string& boot, Moment now);

/// The record that this `boot` would write now, if `away` has passed since `last` by a clock that both
/// leaders share. Neither leader's wall clock then matters.
proto::ClockEntry carried_over(const proto::ClockEntry& last, Seconds away, const std::string& boot,
                               Moment now);

}  // namespace gpurota::leader
