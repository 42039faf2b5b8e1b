#pragma once

#include <string>

#include "base/result.h"
#include "proto/checkpoint.pb.h"

namespace gpurota::ckpt {

/// A frozen job's owner can still rename its files from outside, between our look and CRIU's. This judges the
/// finished image instead: each name in it must be one that `manifest` has checked at a restore, or one that
/// nobody but root can redirect.
Result<> audit_image(const std::string& image, const proto::ImageManifest& manifest);

}  // namespace gpurota::ckpt
