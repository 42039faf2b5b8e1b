#include "ckpt/cpu.h"

#include <algorithm>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "base/ranges.h"
#include "base/text.h"

namespace gpurota::ckpt {

namespace {

constexpr std::string_view kInstructions =
    "abm adx aes apx bmi1 bmi2 cldemote clflushopt clwb clzero cmpccxadd cx16 f16c fma fma4 fsgsbase gfni "
    "lahf_lm movbe movdir64b movdiri ospke pclmulqdq pni popcnt rdpid rdpru rdrand rdseed rdtscp rtm "
    "serialize "
    "sha_ni sha512 sm3 sm4 ssse3 tbm vaes vpclmulqdq waitpkg xgetbv1 xop xsave xsavec xsaveopt";

bool is_instruction_set(std::string_view flag) {
  static const std::vector<std::string_view> named = split(kInstructions, " ");
  return flag.starts_with("sse") || flag.starts_with("avx") || flag.starts_with("amx") ||
         contains(named, flag);
}

}  // namespace

std::vector<std::string> cpu_features(std::string_view cpuinfo) {
  std::vector<std::string> features;
  for (const std::string_view line : split(cpuinfo, "\n")) {
    const size_t colon = line.find(':');
    const std::string_view name = trim(line.substr(0, colon));
    // Arm's list holds only what programs can use.
    if (colon == std::string_view::npos || (name != "flags" && name != "Features")) continue;
    for (const std::string_view flag : split(line.substr(colon + 1), " \t")) {
      if (name == "Features" || is_instruction_set(flag)) features.emplace_back(flag);
    }
    break;
  }
  std::sort(features.begin(), features.end());
  return features;
}

uint32_t cpu_state_bytes() {
#if defined(__x86_64__)
  constexpr unsigned kStateLeaf = 0xd;
  unsigned components = 0;
  unsigned enabled_bytes = 0;
  unsigned unused = 0;
  if (__get_cpuid_count(kStateLeaf, 0, &components, &enabled_bytes, &unused, &unused) != 0)
    return enabled_bytes;
#endif
  return 0;
}

}  // namespace gpurota::ckpt
