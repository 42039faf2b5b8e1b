// Tells a host that is meant to have no GPU from one whose driver is broken.
#pragma once

#include "agent/host/host.h"

namespace gpurota::agent {

bool is_login_host(const Host& host);

}  // namespace gpurota::agent
