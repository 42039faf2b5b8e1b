#include "agent/host/host.h"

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
