// Hosts and GPUs as operators name them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "cli/command.h"
#include "proto/client.pb.h"

namespace gpurota::cli {

/// `gpu7`, `gpu7:3`, `gpu[001-128]`, `rack[1-2]gpu[1,4-6]:[0-1]`, or several with commas between them. A
/// number is as wide as the first of its range.
Result<std::vector<proto::Target>> parse_targets(std::string_view text);

/// What all the `HOST` arguments name.
Result<google::protobuf::RepeatedPtrField<proto::Target>> read_targets(const Arguments& arguments);

std::string name_of(const proto::Target& target);

}  // namespace gpurota::cli
