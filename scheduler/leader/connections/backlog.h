// What the leader sends to an agent that is behind. A link serves a whole host, so no user may overload it.
#pragma once

#include <cstddef>
#include <optional>

#include "proto/cluster.pb.h"

namespace gpurota::leader {

/// Assignments cannot be put off, and many jobs with large environments may start on one host at once.
constexpr size_t kLargestBacklog = size_t{1} << 30;

/// The failure to send in place of an answer that no frame can hold, or that is large while the link already
/// has too many bytes `unsent`.
std::optional<proto::LeaderMessage> stand_in_for(const proto::LeaderMessage& message, size_t unsent);

}  // namespace gpurota::leader
