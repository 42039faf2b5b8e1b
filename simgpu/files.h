// What the libraries would take from base/files.h, if they could link to more than glibc.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace gpurota::simgpu {

/// Nothing if it cannot be opened.
std::optional<std::string> read_whole(const std::string& path);

/// These two give an empty answer for a failure.
std::string link_target(const std::string& path);
std::vector<std::string> paths_in(const std::string& directory);

}  // namespace gpurota::simgpu
