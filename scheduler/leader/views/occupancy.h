// What each GPU is being used for, in the words that `top` and the metrics share.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "scheduler/leader/state.h"

namespace gpurota::leader {

/// A GPU has the first of these that applies.
enum class Use { kAllocated, kUnallocated, kOutsider, kClosed, kSpare, kFree };
inline constexpr std::array<std::string_view, 6> kUseNames{"allocated", "unallocated", "outsider",
                                                           "closed",    "spare",       "free"};

struct Occupancy {
  const proto::Gpu* gpu = nullptr;
  /// As in `hosts --json`.
  std::string state;
  Use use = Use::kFree;
  /// Oldest first.
  std::vector<const Job*> holders;
};

/// One for each GPU that the host has now.
std::vector<Occupancy> occupancy_of(const State& state, const Host& host);

}  // namespace gpurota::leader
