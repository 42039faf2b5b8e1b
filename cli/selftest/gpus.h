// Which real GPUs the selftest may use.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/nvidia/nvml.h"
#include "base/result.h"
#include "cli/selftest/report.h"

namespace gpurota::cli::selftest {

/// The GPUs that `--gpu` names, or else CUDA_VISIBLE_DEVICES. Nothing if neither limits the choice.
std::optional<std::vector<std::string>> allowed_gpus(const std::vector<std::string>& named);
/// `name` is an index, or the start of a UUID.
bool has_name(const Nvml::Gpu& gpu, const std::string& name);

/// By the model's name, so that its figures can be labelled.
bool is_simulated(std::string_view model);

/// The UUID of an idle GPU and, if there is one, of a second of its model. Both are among
/// `allowed_gpus(named)`. Those passed over are noted in `report`.
Result<std::vector<std::string>> choose_gpus(const std::vector<std::string>& named, Report& report);

}  // namespace gpurota::cli::selftest
