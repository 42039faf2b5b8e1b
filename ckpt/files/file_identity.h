// Telling files apart by what is in them, since inode numbers and times differ between hosts.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <string>

#include "base/result.h"
#include "base/units.h"

namespace gpurota::ckpt {

/// For an ELF file, "build id HEX", or else "hash HEX" of all its bytes. What is hashed is taken from
/// `allowance`. Empty for any other file, and for one that needs more than that.
Result<std::string> library_identity(int fd, Bytes& allowance);

/// A hash of the last few kilobytes before `size`.
Result<std::string> ending_of(int fd, uint64_t size);

/// Changes whenever the file does, and means nothing on another host.
std::string stamp_of(const struct stat& status);

}  // namespace gpurota::ckpt
