#include <string>
#include <vector>

#include "ckpt/cpu.h"
#include "proto/image_fit.h"
#include "tests/support/testing.h"

namespace gpurota::ckpt {
namespace {

proto::HostInfo host(const std::string& flags = "sse2 avx avx2") {
  proto::HostInfo info;
  info.set_name("host1");
  info.set_driver_version("580.65.06");
  info.set_cpu_state_bytes(832);
  for (const std::string& feature : cpu_features("flags\t: " + flags)) info.add_cpu_features(feature);
  proto::Gpu& gpu = *info.add_gpus();
  gpu.set_uuid("GPU-1");
  gpu.set_model("H100");
  return info;
}

TEST(Fit, OnlyInstructionSetsCountAsFeatures) {
  EXPECT_EQ(
      cpu_features("vmx flags\t: vnmi\nflags\t\t: sse2 md_clear hypervisor fma avx512f ibrs\nbugs\t: mds\n"),
      (std::vector<std::string>{"avx512f", "fma", "sse2"}));
}

TEST(Fit, AnImageFitsItsOwnHostAndOneWithMoreFeatures) {
  const proto::ImageNeeds needs = proto::needs_on(host(), "GPU-1");
  EXPECT_EQ(misfit(host(), needs), std::nullopt);
  EXPECT_EQ(misfit(host("sse2 avx avx2 fma"), needs), std::nullopt);
}

TEST(Fit, EachMismatchIsNamed) {
  const proto::ImageNeeds needs = proto::needs_on(host(), "GPU-1");
  EXPECT_EQ(misfit(host("sse2"), needs), "its image needs a CPU with avx, avx2, which host1 lacks");
  EXPECT_EQ(misfit(host("sse2"), proto::needs_on(host("abm adx aes avx avx2 fma"), "")),
            "its image needs a CPU with abm, adx, aes, avx and 2 more, which host1 lacks");
  proto::HostInfo other = host();
  other.set_cpu_state_bytes(2696);
  EXPECT_EQ(misfit(other, needs),
            "its image needs a CPU with 832 bytes of register state, and host1's has 2696");
  other.mutable_gpus(0)->set_model("A100");
  EXPECT_EQ(misfit(other, needs), "its image needs the GPU model H100, and host1 has A100");
  other.set_driver_version("590.1");
  EXPECT_EQ(misfit(other, needs), "its image needs driver 580.65.06, and host1 has 590.1");
}

TEST(Fit, AJobWithNoCudaProcessNeedsNoDriver) {
  proto::HostInfo other = host();
  other.clear_driver_version();
  other.clear_gpus();
  EXPECT_EQ(misfit(other, proto::needs_on(host(), "")), std::nullopt);
}

TEST(Fit, WhatAnEarlierReleaseDidNotRecordRulesNothingOut) {
  proto::HostInfo released = host("");
  released.clear_cpu_state_bytes();
  EXPECT_EQ(misfit(released, proto::needs_on(host(), "GPU-1")), std::nullopt);
  EXPECT_EQ(misfit(host(), {}), std::nullopt);
}

}  // namespace
}  // namespace gpurota::ckpt
