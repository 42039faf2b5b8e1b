// The SHA-256 digests, as raw bytes, by which a shared image is trusted.
#pragma once

#include <string>
#include <string_view>

#include "base/result.h"
#include "base/units.h"
#include "ckpt/tiers/transfer.h"

namespace gpurota::ckpt::tiers {

/// Reads exactly `size` bytes and returns their SHA-256. Unless `to` is -1, they are written there durably.
Result<std::string> pour(int from, Bytes size, int to, Transfer& transfer);
std::string sha256(std::string_view data);

}  // namespace gpurota::ckpt::tiers
