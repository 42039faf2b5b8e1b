// The cluster's goodput, by the hour. It is all in memory, so a question reads nothing from the ledger.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <set>

#include "scheduler/leader/ledger/ledger.h"
#include "scheduler/policy/goodput.h"

namespace gpurota::leader {

class GoodputBook {
 public:
  struct Sum {
    policy::Goodput jobs;
    double capacity_gpu_seconds = 0;
  };

  /// Counting begins at `now` if the ledger has none.
  void load(Ledger& ledger, policy::Time now);
  /// Writes the hours that have changed.
  void save(Ledger& ledger);

  /// Negative `gpus` take a span back. What lies before counting began is left out.
  void add(const policy::Span& span, double gpus);
  void add_interruption(policy::Time at);
  void set_capacity(double gpus, policy::Time now);

  /// The start of the hour of `since`, but not before counting began.
  [[nodiscard]] policy::Time start_for(policy::Time since) const;
  /// `from` must come from `start_for`, and nothing may have been added that lies after `now`.
  [[nodiscard]] Sum sum(policy::Time from, policy::Time now) const;

 private:
  static constexpr size_t kCapacity = policy::kParts;
  using Columns = std::array<double, kCapacity + 1>;
  /// As `proto::GoodputHour`.
  struct Hour {
    Columns steps{};
    Columns within{};
    uint64_t interruptions = 0;
  };

  Hour& hour_to_change(policy::Time at);
  void step(size_t column, double gpus, policy::Time at);

  std::map<int64_t, Hour> hours_;
  std::set<int64_t> changed_;
  policy::Time began_{};
  double capacity_ = 0;
};

}  // namespace gpurota::leader
