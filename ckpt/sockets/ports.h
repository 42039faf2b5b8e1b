// A job shares its host's network, so somebody else can take its ports while it is stored.
#pragma once

#include <vector>

#include "ckpt/setback.h"
#include "ckpt/sockets/inet_sockets.h"
#include "proto/dependencies.pb.h"

namespace gpurota::ckpt {

/// The ports that CRIU will bind again.
void list_ports(const std::vector<InetSocket>& sockets, proto::Dependencies& saved);

/// Before a restore: names the first port that is taken, or address that this host lacks.
Attempt check_ports(const proto::Dependencies& saved);

}  // namespace gpurota::ckpt
