#include "scheduler/leader/views/state_counts.h"

#include <vector>

#include "base/text.h"
#include "proto/names.h"

namespace gpurota::leader {

proto::JobState joint_state(const StateCounts& counts) {
  for (const proto::JobState state : {proto::STATE_RUNNING, proto::STATE_UNKNOWN, proto::STATE_PAUSED,
                                      proto::STATE_PARKED, proto::STATE_STORED}) {
    if (counts.contains(state)) return state;
  }
  return proto::STATE_PENDING;
}

std::string describe_counts(const StateCounts& counts, std::string_view noun) {
  std::vector<std::string> parts;
  size_t all = 0;
  for (const auto& [state, count] : counts) {
    parts.push_back(fmt::format("{} {}", count, proto::name_of(state)));
    all += count;
  }
  return fmt::format("{} {}{}: {}", all, noun, all == 1 ? "" : "s", join(parts, ", "));
}

}  // namespace gpurota::leader
