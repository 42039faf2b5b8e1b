// A job that runs on after a checkpoint goes on writing its files, and an image fits only the lengths that
// they had when it was made.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "proto/checkpoint.pb.h"

namespace gpurota::ckpt {

/// For the owner of a job that runs on from this image: which files can invalidate it, and what to do.
std::vector<std::string> checkpoint_notes(const proto::ImageManifest& manifest, bool rewind_files);

/// Fails if the file has not merely grown. This and `rewind_file` are to be run as the job's owner.
Result<> check_rewind(const proto::WrittenFile& file);

/// Copies a grown file to the first free name `PATH.before-rewind-N`, which it returns, and then cuts the
/// file back to its saved length. After a crash anywhere, every byte is in the file or in a whole copy.
Result<std::string> rewind_file(const proto::WrittenFile& file);

}  // namespace gpurota::ckpt
