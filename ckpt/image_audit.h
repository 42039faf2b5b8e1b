#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "base/result.h"
#include "proto/checkpoint.pb.h"

namespace gpurota::ckpt {

/// A frozen job's owner can still rename its files from outside, between our look and CRIU's. This judges the
/// finished image instead: each name in it must be one that `manifest` has checked at a restore, or one that
/// nobody but root can redirect.
Result<> audit_image(const std::string& image, const proto::ImageManifest& manifest);

/// From CRIU's file of socket queues, the ids of the files whose descriptors have been sent and not received.
Result<std::set<uint32_t>> files_in_queues(const std::string& bytes);

}  // namespace gpurota::ckpt
