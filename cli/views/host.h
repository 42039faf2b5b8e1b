// How a host and its diagnosis are shown in words.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "proto/client.pb.h"
#include "scheduler/json/hosts.h"

namespace gpurota::cli {

/// `2 x NVIDIA H100 80GB HBM3 (80 GiB)`, for each model.
std::string describe_gpus(const proto::HostInfo& host);
/// What was found and, if that is not ok, what is lost by it and what to do.
std::string describe_check(const proto::Check& check);
/// Null if it was not tried.
const proto::Check* find_check(const proto::Diagnosis& diagnosis, std::string_view name);

}  // namespace gpurota::cli
