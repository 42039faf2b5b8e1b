// How much of the cluster the repair loop may take out of service at once.
#pragma once

#include <cstddef>
#include <set>
#include <string>

#include "scheduler/leader/hosts/repair_book.h"

namespace gpurota::leader {

/// What is out at one moment. Dead GPUs do not count, since leaving them in would gain nothing; nor does what
/// an operator has closed.
class RepairLimit {
 public:
  explicit RepairLimit(const State& state);

  /// Counts it as out, if it may be.
  bool admit(const Host& host, const Repair& repair, Repair::Extent extent);

  [[nodiscard]] size_t out() const { return out_; }
  /// In GPUs.
  [[nodiscard]] size_t most() const { return most_; }

 private:
  size_t most_ = 0;
  size_t out_ = 0;
  /// The hosts that have no GPU left in service.
  std::set<std::string> emptied_;
};

}  // namespace gpurota::leader
