// The agent's settings as TOML. docs/configuration.md describes the file.
#pragma once

#include <string>

#include "agent/config.h"

namespace gpurota::agent {

/// Changes the settings that the file names. An error begins with the file and the line.
Result<> read_config_file(const std::string& path, Config& config);

/// A file that gives these settings.
std::string format_config(const Config& config);

}  // namespace gpurota::agent
