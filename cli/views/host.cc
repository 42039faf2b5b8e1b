#include "cli/views/host.h"

#include <map>

#include "base/text.h"
#include "base/units.h"

namespace gpurota::cli {

std::string describe_gpus(const proto::HostInfo& host) {
  std::map<std::string, int> counts;
  for (const proto::Gpu& gpu : host.gpus()) {
    ++counts[fmt::format("{} ({})", gpu.model(), format_size({gpu.memory_bytes()}))];
  }
  std::vector<std::string> models;
  models.reserve(counts.size());
  for (const auto& [model, count] : counts) models.push_back(fmt::format("{} x {}", count, model));
  return models.empty() ? "no GPU" : join(models, ", ");
}

std::string describe_check(const proto::Check& check) {
  std::string text = check.detail();
  if (check.ok()) return text;
  if (!check.consequence().empty()) text += "; " + check.consequence();
  if (!check.remedy().empty()) text += "; " + check.remedy();
  return text;
}

const proto::Check* find_check(const proto::Diagnosis& diagnosis, std::string_view name) {
  for (const proto::Check& check : diagnosis.checks()) {
    if (check.name() == name) return &check;
  }
  return nullptr;
}

}  // namespace gpurota::cli
