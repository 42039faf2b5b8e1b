// Where gpurota's own files are. Everything is found from the running program, so a tree can be moved.
#pragma once

#include <string>
#include <string_view>

namespace gpurota {

std::string_view version();

/// `relative` below the directory that holds bin/ and lib/, such as "bin/gpurota-agent".
std::string installed_path(std::string_view relative);

}  // namespace gpurota
