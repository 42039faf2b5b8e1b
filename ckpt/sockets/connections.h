// CRIU treats all of a job's TCP connections alike, and is told to bring them back closed. Those inside the
// job are saved here, and made again before it runs.
#pragma once

#include <sys/types.h>

#include <vector>

#include "base/result.h"
#include "ckpt/sockets/inet_sockets.h"
#include "proto/dependencies.pb.h"

namespace gpurota::ckpt {

/// Before the dump of a frozen job, which can run on afterwards with nothing lost.
Result<> save_connections(const std::vector<InetSocket>& sockets, proto::Dependencies& saved);

/// After CRIU has made the job's sockets, and before it lets the job run. A connection keeps its addresses
/// and ports if this host has them free, and otherwise gets others on the loopback interface.
Result<> rejoin_connections(const proto::Dependencies& saved, pid_t init);

}  // namespace gpurota::ckpt
