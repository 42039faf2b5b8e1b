// Which paths root may act on for a job, without its owner being able to lead it somewhere else.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "base/fd.h"
#include "base/result.h"

namespace gpurota::ckpt {

/// The job's own tmpfs, which travels inside its image.
constexpr std::string_view kJobTmpfs = "/dev/shm";

/// `path` is `directory` or lies in it.
bool is_below(std::string_view path, std::string_view directory);

/// Pseudo-terminals and /proc belong to the restored processes, and do not exist before them.
bool made_by_restore(std::string_view path);

/// The kernel judges each use of such a file by who opened it, and after a restore that is root.
bool keeps_openers_rights(std::string_view path, bool written);

/// Absolute, and with no `.`, `..` or empty part.
bool is_plain(std::string_view path);

/// Whether only root can change what `directory` refers to.
bool is_fixed(const std::string& directory);

/// Opens `path` below the directory `root`, and fails with ELOOP if any part of it is a symbolic link.
Result<Fd> open_without_links(const std::string& root, const std::string& path, int flags, mode_t mode = 0);

}  // namespace gpurota::ckpt
