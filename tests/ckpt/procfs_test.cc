#include "ckpt/procfs.h"

#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "base/process.h"
#include "tests/support/testing.h"

namespace gpurota::test {
namespace {

constexpr Seconds kPatience{60};

bool is_zombie(pid_t thread) { return must(read_process_stat(thread)).state == 'Z'; }

/// A child whose first thread has ended, and whose second waits to be killed.
class HeadlessChild : public ::testing::Test {
 protected:
  void SetUp() override {
    child_ = ::fork();
    ASSERT_GE(child_, 0);
    if (child_ == 0) {
      std::thread([] {
        for (;;) ::pause();
      }).detach();
      ::syscall(SYS_exit, 0);
    }
    ASSERT_TRUE(wait_until([&] { return is_zombie(child_); }, kPatience));
  }

  void TearDown() override {
    if (child_ <= 0) return;
    ::kill(child_, SIGKILL);
    for (const pid_t thread : other_threads()) ::waitpid(thread, nullptr, __WALL);
    ::waitpid(child_, nullptr, 0);
  }

  [[nodiscard]] pid_t child() const { return child_; }

  [[nodiscard]] std::vector<pid_t> other_threads() const {
    std::vector<pid_t> threads = ckpt::threads_of(child_);
    std::erase(threads, child_);
    return threads;
  }

 private:
  pid_t child_ = 0;
};

TEST_F(HeadlessChild, IsAliveThoughItShowsAsAZombie) {
  EXPECT_TRUE(ckpt::is_alive(child()));
  EXPECT_EQ(ckpt::process_family(child()), std::vector{child()});
}

TEST_F(HeadlessChild, IsDeadOnceKilledThoughItsTracerHasNotReapedAThread) {
  REQUIRE_OR_SKIP(::ptrace(PTRACE_SEIZE, other_threads().at(0), 0, 0) == 0, "a child may not be traced here");
  ::kill(child(), SIGKILL);
  ASSERT_TRUE(
      wait_until([&] { return std::ranges::all_of(ckpt::threads_of(child()), is_zombie); }, kPatience));
  EXPECT_EQ(other_threads().size(), 1);
  EXPECT_FALSE(ckpt::is_alive(child()));
  EXPECT_TRUE(ckpt::process_family(child()).empty());
}

}  // namespace
}  // namespace gpurota::test
