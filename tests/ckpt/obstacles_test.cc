#include "ckpt/obstacles.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <csignal>

#include "base/process.h"
#include "tests/support/testing.h"

namespace gpurota::test {
namespace {

/// A job of two processes, each with a Unix socket that has no name yet.
class SocketNames : public ::testing::Test {
 protected:
  SocketNames() {
    for (const Fd& socket : sockets_) {
      processes_.push_back(must(spawn({.argv = {"/bin/sleep", "3600"}, .descriptors = {{3, socket.get()}}})));
      pids_.push_back(processes_.back().pid());
    }
  }

  ~SocketNames() override {
    for (const Process& process : processes_) {
      process.signal(SIGKILL);
      process.reap();
    }
  }

  static Fd new_socket() { return Fd(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)); }

  static void name_abstractly(const Fd& socket, const std::string& name) {
    sockaddr_un address{.sun_family = AF_UNIX};
    const size_t length = offsetof(sockaddr_un, sun_path) + 1 + name.copy(address.sun_path + 1, 107);
    ASSERT_EQ(::bind(socket.get(), reinterpret_cast<sockaddr*>(&address), length), 0);
  }

  std::array<Fd, 2> sockets_{new_socket(), new_socket()};
  std::vector<Process> processes_;
  std::vector<pid_t> pids_;
};

TEST_F(SocketNames, ShowNcclRanks) {
  EXPECT_EQ(ckpt::park_obstacle(pids_), std::nullopt);
  for (size_t i = 0; i < pids_.size(); ++i)
    name_abstractly(sockets_.at(i), fmt::format("/tmp/nccl-socket-{}", pids_[i]));
  EXPECT_TRUE(contains(ckpt::park_obstacle(pids_).value_or(""), "are NCCL ranks"));
}

TEST_F(SocketNames, OfAStrangerAreNoObstacleThoughTheyLookLikeRowsOfTheKernelsTable) {
  std::string rows;
  for (const Fd& socket : sockets_) {
    struct stat status {};
    ASSERT_EQ(::fstat(socket.get(), &status), 0);
    rows += fmt::format("\n0: 0 0 0 0 0 {} /nccl-socket-", status.st_ino);
  }
  const Fd strangers = new_socket();
  name_abstractly(strangers, rows);
  EXPECT_EQ(ckpt::park_obstacle(pids_), std::nullopt);
}

}  // namespace
}  // namespace gpurota::test
