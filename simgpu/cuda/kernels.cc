// The gpurota_burn kernels mirror workloads/burn.ptx, which describes them; a test holds the two together.
#include "simgpu/cuda/kernels.h"

#include <algorithm>
#include <cstdlib>

#include "base/text.h"
#include "simgpu/cuda/memory.h"

namespace gpurota::simgpu {
namespace {

constexpr uint64_t kGolden = 0x9e3779b97f4a7c15;
constexpr uint64_t kWindow = 8192;
constexpr size_t kHeaderWords = 2;

uint64_t mix(uint64_t word) {
  word = (word ^ (word >> 32)) * 0xd6e8feb86659fd93;
  return word ^ (word >> 29);
}

void burn_init(uint64_t* state, uint64_t words, uint64_t seed) {
  state[0] = state[1] = 0;
  for (uint64_t index = 0; index < words; ++index)
    state[kHeaderWords + index] = mix(mix(seed) + (index + 1) * kGolden);
}

void burn_step(uint64_t* state, uint64_t words, uint64_t /*nanoseconds*/) {
  const uint64_t step = state[0]++;
  uint64_t index = step * kWindow % words;
  for (uint64_t left = std::min(words, kWindow); left > 0; --left) {
    uint64_t& word = state[kHeaderWords + index];
    word = mix(word + step + 1);
    if (++index == words) index = 0;
  }
}

void burn_digest(uint64_t* state, uint64_t words, uint64_t /*unused*/) {
  uint64_t sum = mix(state[0]);
  for (uint64_t index = 0; index < words; ++index)
    sum += mix(state[kHeaderWords + index] + (index + 1) * kGolden);
  state[1] += sum;
}

struct Known {
  std::string_view name;
  size_t parameters = 0;
  /// The parameter that gives its time in nanoseconds; without one, it takes as long as reading its memory.
  std::optional<size_t> timed_by;
  void (*compute)(uint64_t*, uint64_t, uint64_t) = nullptr;
};

constexpr Known kKnown[] = {
    {"gpurota_burn_init", 3, std::nullopt, burn_init},
    {"gpurota_burn_step", 3, 2, burn_step},
    {"gpurota_burn_digest", 2, std::nullopt, burn_digest},
    {"gpurota_spin", 1, 0, nullptr},
};

const Known* find_known(std::string_view name) {
  for (const Known& known : kKnown) {
    if (known.name == name) return &known;
  }
  return nullptr;
}

CUresult compute(const Known& known, const Arguments& arguments) {
  const auto [address, words, extra] = arguments;
  if (words == 0 || words > SIZE_MAX / 16 || address % sizeof(uint64_t) != 0)
    return CUDA_ERROR_ILLEGAL_ADDRESS;
  const size_t size = (kHeaderWords + words) * sizeof(uint64_t);
  size_t contiguous = size;
  std::byte* state = memory().locate(address, contiguous);
  if (!memory().covers(address, size) || contiguous != size) return CUDA_ERROR_ILLEGAL_ADDRESS;
  known.compute(reinterpret_cast<uint64_t*>(state), words, extra);
  return CUDA_SUCCESS;
}

Clock::duration unknown_kernel_time() {
  static const auto time = [] {
    const char* text = std::getenv("GPUROTA_SIMGPU_KERNEL_US");
    return std::chrono::microseconds(parse_number<uint32_t>(text != nullptr ? text : "").value_or(100));
  }();
  return time;
}

}  // namespace

size_t parameter_count(std::string_view kernel) {
  const Known* known = find_known(kernel);
  return known != nullptr ? known->parameters : 0;
}

Work kernel_work(const std::string& kernel, const Arguments& arguments) {
  Work work{.kind = WorkKind::kKernel, .name = kernel, .duration = unknown_kernel_time()};
  const Known* known = find_known(kernel);
  if (known == nullptr) return work;
  // Over a month, and far from overflowing a time point.
  constexpr uint64_t kLongest = uint64_t{1} << 52;
  work.duration = known->timed_by ? std::chrono::nanoseconds(std::min(arguments[*known->timed_by], kLongest))
                                  : transfer_time(arguments[1] * sizeof(uint64_t), kMemorySpeed);
  if (known->compute != nullptr) work.action = [known, arguments] { return compute(*known, arguments); };
  return work;
}

}  // namespace gpurota::simgpu
