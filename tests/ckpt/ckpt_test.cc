// The parts that need no job. Parking and storing are tested whole, in tests/e2e.

#include <fcntl.h>

#include "ckpt/criu.h"
#include "ckpt/files/safe_paths.h"
#include "ckpt/parking/gpu_pairs.h"
#include "ckpt/parking/host_memory.h"
#include "tests/support/testing.h"

namespace gpurota::test {
namespace {

using ckpt::GpuPairs;
using ckpt::pair_gpus;
using ckpt::PairForm;

const std::vector<std::string> kHost{"a", "b", "c", "d"};

TEST(GpuPairs, AreEmptyForTheSameGpusInAnyOrder) {
  EXPECT_TRUE(pair_gpus({"a", "b"}, {"b", "a"}, kHost, PairForm::kPermutation).empty());
}

TEST(GpuPairs, LeaveAKeptGpuWhereItIs) {
  EXPECT_EQ(pair_gpus({"a", "b"}, {"b", "c"}, kHost, PairForm::kVisible), (GpuPairs{{"a", "c"}, {"b", "b"}}));
  EXPECT_EQ(pair_gpus({"a", "b"}, {"b", "c"}, kHost, PairForm::kPermutation),
            (GpuPairs{{"a", "c"}, {"b", "b"}, {"c", "a"}, {"d", "d"}}));
}

TEST(GpuPairs, AcrossHostsNameEveryOldGpuOnceAndOnlyNewOnesAsTargets) {
  const std::vector<std::string> old_host{"a", "b", "c"};
  const std::vector<std::string> new_host{"x", "y", "z"};
  EXPECT_EQ(ckpt::pair_across_hosts({"b"}, {"x"}, old_host, new_host, PairForm::kVisible),
            (GpuPairs{{"b", "x"}}));
  EXPECT_EQ(ckpt::pair_across_hosts({"b"}, {"x"}, old_host, new_host, PairForm::kPermutation),
            (GpuPairs{{"a", "y"}, {"b", "x"}, {"c", "z"}}));
  EXPECT_TRUE(ckpt::pair_across_hosts({"b"}, {"b"}, old_host, old_host, PairForm::kPermutation).empty());
}

TEST(HostMemory, IsNotPromisedTwice) {
  ckpt::HostMemory memory({});
  Bytes most = ckpt::HostMemory::total();
  while (!memory.reserve(most)) most.count -= most.count / 4;
  // Over half of what is free, and well short of all of it.
  const Bytes part{most.count / 4 * 3};
  auto held = must(memory.reserve(part));
  EXPECT_TRUE(contains(error_of(memory.reserve(part)), "can be spared"));
  held.reset();
  EXPECT_TRUE(memory.reserve(part));
}

TEST(OpenWithoutLinks, RefusesALinkAnywhereInThePath) {
  const TempDirectory root = scratch();
  must(make_directories(root.path() + "/real", 0700));
  must(replace_file(root.path() + "/real/file", ""));
  ASSERT_EQ(::symlink("real", (root.path() + "/link").c_str()), 0);
  EXPECT_TRUE(ckpt::open_without_links(root.path(), "/real/file", O_RDONLY));
  EXPECT_EQ(ckpt::open_without_links(root.path(), "/link/file", O_RDONLY).error().os_code, ELOOP);
}

TEST(OpenersRights, AreKeptByWhatIsWrittenInSysOrToJoinACgroup) {
  for (const char* path : {"/sys/kernel/knob", "/mnt/groups/a/cgroup.procs", "/mnt/groups/cgroup.threads"}) {
    EXPECT_TRUE(ckpt::keeps_openers_rights(path, true)) << path;
    EXPECT_FALSE(ckpt::keeps_openers_rights(path, false)) << path;
  }
  for (const char* path : {"/system/knob", "/home/ann/sys/knob", "/home/ann/my-cgroup.procs"})
    EXPECT_FALSE(ckpt::keeps_openers_rights(path, true)) << path;
}

TEST(FindCriu, TakesOnlyVersionsThatWork) {
  const TempDirectory directory = scratch();
  const auto find = [&](const std::string& version) {
    const std::string program = directory.path() + "/criu";
    must(replace_file(program, "#!/bin/sh\necho Version: " + version + "\n", 0755));
    return ckpt::find_criu(program);
  };
  EXPECT_TRUE(contains(error_of(find("3.17.1")), "only version 3.17.1"));
  EXPECT_FALSE(find("4.0"));
  EXPECT_TRUE(find("4.1"));
  EXPECT_TRUE(find("10.0"));
  EXPECT_TRUE(contains(error_of(ckpt::find_criu("/no/such/criu")), "no program /no/such/criu"));
}

}  // namespace
}  // namespace gpurota::test
