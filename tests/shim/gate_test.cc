// The agent's side, against a job that does what it likes with its page.
#include <fcntl.h>
#include <sys/stat.h>

#include <random>
#include <thread>

#include "proto/control_page.h"
#include "tests/shim/job.h"

namespace gpurota::test {
namespace {

using control::Page;

class ControlPage : public ::testing::Test {
 protected:
  template <class T>
  void scribble(size_t offset, const T& value) {
    ASSERT_EQ(pwrite(file_.get(), &value, sizeof value, offset), sizeof value);
  }

  control::Header header() {
    control::Header header{};
    EXPECT_EQ(pread(file_.get(), &header, sizeof header, 0), sizeof header);
    return header;
  }

  void expect_whole(bool opened) {
    struct stat status {};
    fstat(file_.get(), &status);
    EXPECT_EQ(status.st_size, sizeof(Page));
    EXPECT_EQ(status.st_mode & ALLPERMS, 0600);
    EXPECT_EQ(header().magic, control::kMagic);
    EXPECT_EQ(header().version, control::kVersion);
    EXPECT_EQ(control::is_open(header().gate), opened);
  }

  TempDirectory directory_ = scratch();
  std::string path_ = directory_.path() + "/control";
  Gate gate_ = must(Gate::create(path_, getuid(), getgid()));
  Fd file_ = must(open_file(path_, O_RDWR));
};

TEST_F(ControlPage, IsClosedAtFirstAndKeepsItsStateWithNoAgent) {
  expect_whole(false);
  must(must(Gate::attach(path_)).open());
  expect_whole(true);
  Gate again = must(Gate::attach(path_));
  expect_whole(true);
  EXPECT_TRUE(contains(error_of(again.wait_drained({}, kPatience)), "gate is open"));
}

TEST_F(ControlPage, BelongsToTheJobsUser) {
  REQUIRE_OR_SKIP(geteuid() == 0, "only root can give a file away");
  must(Gate::create(path_, 4242, 4343));
  struct stat status {};
  stat(path_.c_str(), &status);
  EXPECT_EQ(status.st_uid, 4242);
  EXPECT_EQ(status.st_gid, 4343);
}

TEST_F(ControlPage, AttachRefusesLinksPipesAndNewerPages) {
  ASSERT_EQ(symlink(path_.c_str(), (path_ + ".link").c_str()), 0);
  ASSERT_EQ(mkfifo((path_ + ".pipe").c_str(), 0600), 0);
  EXPECT_EQ(Gate::attach(path_ + ".link").error().os_code, ELOOP);
  EXPECT_TRUE(contains(error_of(Gate::attach(path_ + ".pipe")), "not a regular file"));
  EXPECT_TRUE(Gate::attach("/proc/self/root" + path_));
  scribble(offsetof(Page, header.version), control::kVersion + 1);
  EXPECT_TRUE(contains(error_of(Gate::attach(path_)), "upgrade gpurota"));
}

TEST_F(ControlPage, OnlyListedProcessesAreWaitedFor) {
  scribble(offsetof(Page, slots[7]), control::Slot{.owner = 42, .pid = 41, .drained = control::kNotDrained});
  EXPECT_TRUE(gate_.wait_drained({40, 42}, kPatience));
  EXPECT_TRUE(contains(error_of(gate_.wait_drained({40, 41}, Seconds(0.02))), "pid 41 "));
}

TEST_F(ControlPage, IsRepairedAfterTruncationGrowthOrChmod) {
  for (const off_t size : {off_t{0}, off_t{10}, off_t{1} << 30}) {
    ASSERT_EQ(ftruncate(file_.get(), size), 0);
    fchmod(file_.get(), 0);
    must(gate_.open());
    expect_whole(true);
  }
  ASSERT_EQ(ftruncate(file_.get(), 0), 0);
  EXPECT_TRUE(contains(error_of(gate_.wait_drained({1}, kPatience)), "overwritten"));
  must(must(Gate::attach(path_)).close());
  expect_whole(false);
}

TEST_F(ControlPage, IsRepairedAfterBeingFilledWithGarbage) {
  must(write_all(file_.get(), std::string(sizeof(Page), '\xa5')));
  must(gate_.close());
  expect_whole(false);
  EXPECT_EQ(must(read_file(path_)).find('\xa5', offsetof(Page, slots)), std::string::npos);
}

TEST_F(ControlPage, ConstantDamageNeverStopsTheAgent) {
  std::atomic<bool> stop{false};
  std::thread job([&] {
    std::mt19937 random(1);
    while (!stop) {
      scribble(random() % sizeof(Page), random());
      scribble(offsetof(Page, slots), control::Slot{.owner = 1, .pid = 1, .drained = control::kNotDrained});
      if (random() % 16 == 0) {
        EXPECT_EQ(ftruncate(file_.get(), random() % 2 * 4096), 0);
      }
    }
  });
  for (int round = 0; round < 200; ++round) {
    EXPECT_TRUE(gate_.open());
    EXPECT_TRUE(gate_.close());
    (void)gate_.wait_drained({1}, Seconds(0.001));
  }
  stop = true;
  job.join();
  must(gate_.open());
  expect_whole(true);
}

}  // namespace
}  // namespace gpurota::test
