#include "agent/host/host.h"

#include <sys/stat.h>

#include "agent/host/login_host.h"
#include "agent/steps/job_environment.h"
#include "base/process.h"
#include "tests/support/testing.h"

namespace gpurota::test {
namespace {

TEST(GpuType, IsTheWordThatPeopleUse) {
  const std::vector<std::pair<const char*, const char*>> cases{{"NVIDIA H100 80GB HBM3", "h100"},
                                                               {"NVIDIA A100-SXM4-80GB", "a100"},
                                                               {"Tesla T4", "t4"},
                                                               {"NVIDIA L40S", "l40s"},
                                                               {"NVIDIA GeForce RTX 4090", "rtx4090"},
                                                               {"NVIDIA RTX A6000", "a6000"}};
  for (const auto& [model, type] : cases) EXPECT_EQ(agent::gpu_type_of(model), type);
}

TEST(GpuHardware, IsFoundOnTheBusThoughNoKernelModuleHasMadeItsFile) {
  const TempDirectory devices = scratch();
  const TempDirectory bus = scratch();
  const auto plug_in = [&](const char* address, const char* vendor, const char* device_class) {
    const std::string device = bus.path() + "/" + address;
    ASSERT_EQ(::mkdir(device.c_str(), 0700), 0);
    must(replace_file(device + "/vendor", vendor));
    must(replace_file(device + "/class", device_class));
  };
  plug_in("0000:02:00.0", "0x1a03\n", "0x030000\n");
  plug_in("0000:05:00.0", "0x10de\n", "0x068000\n");
  EXPECT_FALSE(agent::has_gpu_hardware(devices.path(), bus.path()))
      << "another maker's display, and a bridge";
  plug_in("0000:18:00.0", "0x10de\n", "0x030200\n");
  EXPECT_TRUE(agent::has_gpu_hardware(devices.path(), bus.path()));
}

TEST(GpuHardware, IsFoundByItsFileWhereThereIsNoBus) {
  const TempDirectory devices = scratch();
  const std::string no_bus = devices.path() + "/missing";
  EXPECT_FALSE(agent::has_gpu_hardware(devices.path(), no_bus));
  must(replace_file(devices.path() + "/nvidia0", ""));
  EXPECT_TRUE(agent::has_gpu_hardware(devices.path(), no_bus));
}

TEST(JobEnvironment, KeepsTheSubmittersPreloadsButNotAnotherJobsShim) {
  proto::JobRecord job;
  job.add_gpus("GPU-a");
  job.add_gpus("GPU-b");
  job.mutable_assignment()->mutable_spec()->add_environment(
      "LD_PRELOAD=/old/kit/libgpurota.so:/lib/libmalloc.so");
  job.mutable_assignment()->mutable_spec()->add_environment("CUDA_VISIBLE_DEVICES=7");
  const auto value = [&](std::string_view name) {
    return get_variable(agent::job_environment(job, {}, "/kit"), name);
  };
  EXPECT_EQ(value("LD_PRELOAD"), "/kit/libgpurota.so:/lib/libmalloc.so");
  EXPECT_EQ(value("CUDA_VISIBLE_DEVICES"), "GPU-a,GPU-b");
  job.mutable_confinement()->set_device_filter(true);
  EXPECT_EQ(value("CUDA_VISIBLE_DEVICES"), "0,1");
}

TEST(MoveHistory, IsForgottenWhenTheDriverChanges) {
  const TempDirectory directory = scratch();
  const std::string path = directory.path() + "/moves";
  agent::MoveHistory(path, "580.1").prove(ckpt::PairForm::kPermutation);
  EXPECT_EQ(agent::MoveHistory(path, "580.1").proven(), ckpt::PairForm::kPermutation);
  EXPECT_EQ(agent::MoveHistory(path, "580.2").proven(), std::nullopt);
}

// On plain files, since not every host has these controllers in cgroup v2.
TEST(Cgroup, SetsOnlyTheLimitsThatTheKernelOffers) {
  const TempDirectory directory = scratch();
  must(replace_file(directory.path() + "/memory.max", ""));
  must(agent::Cgroup(directory.path()).set_limits(4, mebibytes(1)));
  EXPECT_EQ(must(read_file(directory.path() + "/memory.max")), "1048576");
  EXPECT_FALSE(path_exists(directory.path() + "/cpu.weight"));
}

}  // namespace
}  // namespace gpurota::test
