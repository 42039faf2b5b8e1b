#pragma once

#include <cstdint>
#include <map>

namespace gpurota::ckpt {

/// For each connected Unix stream or sequenced-packet socket of this network namespace, the inode of its
/// peer. Empty if the kernel will not say.
std::map<uint32_t, uint32_t> unix_peers();

}  // namespace gpurota::ckpt
