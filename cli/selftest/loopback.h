// CRIU starts by connecting to 127.0.0.1, and gives up on a host whose loopback interface is down.
#pragma once

namespace gpurota::cli::selftest {

/// If the loopback interface is down, moves the calling thread, and so all that it starts, to a network
/// namespace of its own in which it is up. The host is not changed. True if it did that.
bool use_private_loopback_if_needed();

}  // namespace gpurota::cli::selftest
