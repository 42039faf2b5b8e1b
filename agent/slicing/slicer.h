// Works the gates of a host's running jobs, so that those that share a GPU take turns on it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agent/gate.h"
#include "agent/slicing/seat.h"
#include "base/result.h"
#include "base/units.h"

namespace gpurota::agent {

/// All count from the job's seating. Those that come from the job's own report are for showing, not charging.
struct SliceFigures {
  /// How long it was the job's turn, the wait for its queued work included.
  Seconds sliced{};
  /// The part of `sliced` in which the job had a co-tenant. Its work is timed only then: a job that is alone
  /// is not slowed by so much as an event, and only NVML knows how busy it keeps a GPU.
  Seconds timed{};
  /// How long its GPUs really worked for it within `timed`, on average.
  Seconds busy{};
  std::optional<Seconds> first_kernel;
  /// Why it should be evicted: it keeps overrunning its turns or damaging its control page. Its co-tenants
  /// have stopped waiting for it.
  std::optional<std::string> offence;
};

/// Thread-safe. Its threads sleep while no GPU has two jobs, but for telling a job with a memory limit what
/// NVML counts against it.
/// Its end leaves every gate as it is, as the agent's death does.
class Slicer {
 public:
  /// Ends what it holds when it is destroyed, which must be before the slicer is.
  using Hold = std::shared_ptr<void>;

  explicit Slicer(SlicerSettings settings = {});
  ~Slicer();

  /// From now on the slicer works this gate, which may be open or closed, and the caller must not. Seating a
  /// job again keeps its turn and its figures, takes the new gate and mends the page.
  Result<> seat(const Seat& seat, Gate gate);

  /// Closes the gate, which is the caller's again, and returns at once. Co-tenants get the GPUs when the
  /// job's queued work has drained or its processes have ended, or else at the drain limit. Null if not
  /// seated.
  std::optional<SliceFigures> unseat(uint64_t job);

  /// For an unseated job whose work is known to have ended although it cannot say so, as once the driver has
  /// locked it: co-tenants wait no longer.
  void vacated(uint64_t job);

  /// Null if not seated.
  [[nodiscard]] std::optional<SliceFigures> figures(uint64_t job) const;

  /// Makes the jobs that are or come to be seated on any of `gpus` wait before they allocate GPU memory;
  /// their kernels run on. Returns when allocations under way have ended, or after a few seconds. Take it
  /// before checking that there is room for an unpark, and drop it once the memory is restored.
  [[nodiscard]] Hold hold_allocations(const std::vector<std::string>& gpus);

  /// Keeps every closed gate of a sharing job closed. Take it while seating the jobs that an earlier agent
  /// left running, since one that is not seated yet may have its turn.
  [[nodiscard]] Hold hold_turns();

 private:
  class Table;
  std::unique_ptr<Table> table_;
};

}  // namespace gpurota::agent
