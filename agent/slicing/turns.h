// Whose turn it is on each shared GPU. This reads no clock and does no I/O: events come in with their time,
// and the answer is how each gate should stand. docs/slices.md explains the rules.
#pragma once

#include <map>
#include <optional>
#include <set>

#include "agent/slicing/seat.h"

namespace gpurota::agent {

/// What a job says of itself. None of it is trusted: a job pays for its turns whatever it says.
struct Signs {
  /// A call is held at its gate.
  bool waiting = false;
  bool working = false;
  /// Its gate is closed and its queued work has ended.
  bool drained = false;
};

class Turns {
 public:
  enum class Phase {
    kOut,
    kOpen,
    /// Its turn has ended, but its queued work has not.
    kDraining,
    /// Open for a moment while draining, in case that work is waiting for a call that the gate holds.
    kRetrying,
  };

  struct Tenant {
    Seat seat;
    Phase phase = Phase::kOut;
    Signs signs;
    /// It has been unseated, and is here only until its work has drained.
    bool leaving = false;
    /// The jobs that it has a GPU in common with.
    std::vector<uint64_t> rivals;
    /// The GPU time that it is owed, or owes if negative.
    Seconds credit{};
    /// A serve job that has used up its weight for now.
    bool spent = false;
    Seconds phase_began{};
    Seconds turn_ended{};
    Seconds waiting_since{};
    /// How long to wait for a drain before a retry: at first, and now.
    Seconds usual_patience{};
    Seconds patience{};
    /// Drains in a row that reached the limit.
    int missed_drains = 0;
    int damages = 0;
    Seconds sliced{};
    Seconds timed{};

    [[nodiscard]] bool holds() const { return phase != Phase::kOut; }
    [[nodiscard]] bool waits() const { return phase == Phase::kOut && signs.waiting; }
    [[nodiscard]] bool is_open() const { return phase == Phase::kOpen || phase == Phase::kRetrying; }
    [[nodiscard]] std::optional<std::string> offence() const;
  };

  explicit Turns(SlicerSettings settings) : settings_(settings) {}

  /// `found` is how its gate stands. A job that is seated already only takes the new terms.
  void seat(Seconds now, const Seat& seat, Phase found);
  void unseat(Seconds now, uint64_t job);
  /// Forgets a job that is leaving.
  void vacate(Seconds now, uint64_t job);
  void observe(Seconds now, uint64_t job, Signs signs);
  void note_damage(Seconds now, uint64_t job);

  /// Ends and begins turns; begins none unless `may_open`. Returns when to ask again if nothing happens.
  std::optional<Seconds> decide(Seconds now, bool may_open = true);

  /// Null if there is none.
  [[nodiscard]] const Tenant* find(uint64_t job) const;
  [[nodiscard]] bool has_serve_rival(const Tenant& tenant) const;

 private:
  template <class Matches>
  bool any_rival(const Tenant& tenant, Matches matches) const;
  void find_rivals();
  void advance(Seconds now);
  [[nodiscard]] double share_of(const Tenant& tenant) const;
  void settle_batch(Tenant& tenant, Seconds elapsed) const;
  void settle_serve(Tenant& tenant, Seconds elapsed) const;
  void enter(Tenant& tenant, Phase phase) const;
  void end_turn(Tenant& tenant) const;
  void follow_drain(Tenant& tenant, bool may_open) const;
  [[nodiscard]] bool gives_way(const Tenant& holder, const Tenant& waiter) const;
  void serve_waiters(bool may_open);

  SlicerSettings settings_;
  std::map<uint64_t, Tenant> tenants_;
  Seconds now_{};
};

}  // namespace gpurota::agent
