#include "ckpt/gpu_pairs.h"

#include <algorithm>
#include <map>

namespace gpurota::ckpt {

namespace {

std::vector<std::string> without(std::vector<std::string> gpus, const std::vector<std::string>& others) {
  std::erase_if(gpus,
                [&](const std::string& gpu) { return std::count(others.begin(), others.end(), gpu) > 0; });
  return gpus;
}

}  // namespace

GpuPairs pair_gpus(const std::vector<std::string>& from, const std::vector<std::string>& to,
                   const std::vector<std::string>& host, PairForm form) {
  const std::vector<std::string> left = without(from, to);
  const std::vector<std::string> gained = without(to, from);
  std::map<std::string, std::string> swaps;
  for (size_t i = 0; i < std::min(left.size(), gained.size()); ++i) {
    swaps[left[i]] = gained[i];
    swaps[gained[i]] = left[i];
  }
  GpuPairs pairs;
  if (swaps.empty()) return pairs;
  for (const std::string& gpu : form == PairForm::kVisible ? from : host) {
    const auto swap = swaps.find(gpu);
    pairs.emplace_back(gpu, swap == swaps.end() ? gpu : swap->second);
  }
  return pairs;
}

}  // namespace gpurota::ckpt
