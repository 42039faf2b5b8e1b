// The leader's metrics. docs/metrics.md lists them.
#pragma once

#include <functional>

#include "proto/metrics/page.h"

namespace gpurota::leader {

struct State;

/// As `Server::inspect`.
using Inspect = std::function<bool(const std::function<void(State&)>&)>;

/// A standby says only that it is one. None of the series is for a job or a user.
void write_metrics(const Inspect& inspect, metrics::Page& page);

}  // namespace gpurota::leader
