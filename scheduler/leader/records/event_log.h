// The numbered events in the ledger, and those who read them. An event is written in the transaction of the
// change that it tells of. Readers fetch pages by number, so the leader keeps nothing for a slow one.
#pragma once

#include <cstdint>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

inline constexpr uint64_t kEventsKept = 100'000;

class EventLog {
 public:
  explicit EventLog(Ledger& ledger);

  /// Fills in its number and time.
  void add(State& state, proto::Event event);
  /// For a ledger that has been put back. No later event gets a number that a reader may have seen.
  void add_after_restore(Ledger& ledger, proto::Event event, double wall);
  [[nodiscard]] uint64_t latest() const { return latest_; }

 private:
  uint64_t latest_ = 0;
};

Result<> list_events(State& state, Ticket ticket, const proto::ListEvents& request);
Result<> await_event(State& state, Ticket ticket, const proto::AwaitEvent& request);

}  // namespace gpurota::leader
