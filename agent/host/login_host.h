// Tells a host that is meant to have no GPU from one whose driver is broken.
#pragma once

#include <string>

#include "agent/host/host.h"

namespace gpurota::agent {

/// Whether `devices` has a GPU's file, or `bus`, a directory of PCI devices as in sysfs, has a card of
/// NVIDIA's.
bool has_gpu_hardware(const std::string& devices, const std::string& bus);

bool is_login_host(const Host& host);

}  // namespace gpurota::agent
