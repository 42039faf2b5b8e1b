#include "ckpt/parking/gpu_pairs.h"

#include <algorithm>
#include <map>

#include "base/ranges.h"

namespace gpurota::ckpt {

namespace {

std::vector<std::string> without(std::vector<std::string> gpus, const std::vector<std::string>& others) {
  std::erase_if(gpus, [&](const std::string& gpu) { return contains(others, gpu); });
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

GpuPairs pair_across_hosts(const std::vector<std::string>& from, const std::vector<std::string>& to,
                           const std::vector<std::string>& old_host, const std::vector<std::string>& new_host,
                           PairForm form) {
  // Several agents can share one machine, and a job can come back to the host that it left.
  if (without(from, new_host).empty()) return pair_gpus(from, to, new_host, form);
  GpuPairs pairs = pair_gpus(from, to, {}, PairForm::kVisible);
  if (form == PairForm::kVisible) return pairs;
  const std::vector<std::string> unused = without(old_host, from);
  const std::vector<std::string> free = without(new_host, to);
  for (size_t i = 0; i < std::min(unused.size(), free.size()); ++i) pairs.emplace_back(unused[i], free[i]);
  const auto place = [&](const auto& pair) {
    return std::find(old_host.begin(), old_host.end(), pair.first);
  };
  std::stable_sort(pairs.begin(), pairs.end(),
                   [&](const auto& a, const auto& b) { return place(a) < place(b); });
  return pairs;
}

}  // namespace gpurota::ckpt
