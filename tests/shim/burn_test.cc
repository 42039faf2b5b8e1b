// A whole CUDA program on the simulated GPU, judged by that GPU's record and by the program's digest.
#include <fcntl.h>

#include <csignal>

#include "base/install.h"
#include "base/nvidia/cuda_driver.h"
#include "base/process.h"
#include "base/text.h"
#include "tests/shim/job.h"

namespace gpurota::test {
namespace {

std::string devices() { return std::getenv("GPUROTA_DEVICE_DIR"); }

/// A program that is ended, if need be, when the test is.
struct Running {
  explicit Running(const SpawnOptions& options) : process(must(spawn(options))) {}
  ~Running() {
    process.signal(SIGKILL);
    process.reap();
  }
  Process process;
};

/// The test's own process has no shim here: it makes the driver's checkpoint calls, as the agent's helper
/// does.
#define BESIDE_A_SIMULATED_GPU()                                                                        \
  AS_JOB("LD_PRELOAD=", "LD_LIBRARY_PATH=" + installed_path("lib/simgpu"));                             \
  setenv("GPUROTA_SIMGPU_DIR", devices().c_str(), 1);                                                   \
  const Running daemon({.argv = {installed_path("bin/gpurota-simgpu"), "serve", "--devices", devices(), \
                                 "--gpus", "1", "--gpu-memory", "64M"}});                               \
  ASSERT_TRUE(wait_until([] { return path_exists(devices() + "/pid"); }, kPatience))

class Burn {
 public:
  explicit Burn(const std::vector<std::string>& options)
      : argv_{installed_path("bin/gpurota-burn"), "--memory", "64K"} {
    argv_.insert(argv_.end(), options.begin(), options.end());
    auto environment = current_environment();
    set_variable(environment, "LD_PRELOAD", GPUROTA_SHIM);
    const Fd log = must(open_file(log_, O_WRONLY | O_CREAT | O_TRUNC));
    running_.emplace(SpawnOptions{
        .argv = argv_, .environment = environment, .descriptors = {{1, log.get()}, {2, log.get()}}});
  }

  [[nodiscard]] pid_t pid() const { return running_->process.pid(); }
  [[nodiscard]] std::string output() const { return must(read_file(log_)); }

  void run_a_little() const {
    const size_t goal = split(output(), "\n").size() + 2;
    must(gate().open());
    ASSERT_TRUE(wait_until([&] { return split(output(), "\n").size() >= goal; }, kPatience)) << output();
  }

  /// Lets it finish, and compares its output with that of a run that nothing disturbed.
  void expect_same_as_alone() const {
    must(gate().open());
    ASSERT_TRUE(running_->process.ended(kPatience));
    std::vector<std::string> alone = argv_;
    alone.insert(alone.end(), {"--step-ms", "0"});
    EXPECT_TRUE(contains(output(), "digest"));
    EXPECT_EQ(output(), must(run_program({.argv = alone}, kPatience)).text);
  }

 private:
  std::vector<std::string> argv_;
  std::string log_ = devices() + "/burn.log";
  std::optional<Running> running_;
};

/// When the GPU's latest work ended, in Unix seconds.
double last_work_ended() {
  const std::string record = must(read_file(devices() + "/record.jsonl"));
  double last = 0;
  for (const std::string_view field : split(record, "{,}")) {
    if (field.starts_with("\"end\":"))
      last = std::max(last, parse_number<double>(field.substr(6)).value_or(0));
  }
  return last;
}

void expect_pauses(const std::vector<std::string>& options) {
  const Burn burn(options);
  for (int round = 0; round < 8; ++round) {
    const double opened = unix_now();
    burn.run_a_little();
    must(gate().close());
    must(gate().wait_drained({burn.pid()}, kPatience));
    const double drained = unix_now();
    ASSERT_TRUE(wait_until([&] { return last_work_ended() > opened; }, kPatience));
    EXPECT_FALSE(wait_until([&] { return last_work_ended() > drained; }, Seconds(0.04)))
        << "the GPU worked on";
  }
}

TEST(Burn, LeavesTheGpuIdleWhilePaused) {
  BESIDE_A_SIMULATED_GPU();
  expect_pauses({"--steps", "1000000", "--step-ms", "10", "--threads", "4"});
  expect_pauses({"--steps", "1000000", "--step-ms", "10", "--graphs"});
}

TEST(Burn, LosesNothingWhenLockedJustAsTheGateCloses) {
  BESIDE_A_SIMULATED_GPU();
  const CudaDriver cuda = must(CudaDriver::load());
  const Burn burn({"--steps", "100", "--step-ms", "5", "--threads", "2", "--graphs"});
  burn.run_a_little();
  for (int round = 0; round < 10; ++round) {
    must(gate().close());
    // On a loaded machine it may have reached its last step, and be free to exit.
    if (contains(burn.output(), "step 90\n")) break;
    cuda::CUcheckpointLockArgs lock{};
    ASSERT_EQ(cuda.cuCheckpointProcessLock(burn.pid(), &lock), cuda::CUDA_SUCCESS);
    ASSERT_EQ(cuda.cuCheckpointProcessCheckpoint(burn.pid(), nullptr), cuda::CUDA_SUCCESS);
    ASSERT_EQ(cuda.cuCheckpointProcessRestore(burn.pid(), nullptr), cuda::CUDA_SUCCESS);
    ASSERT_EQ(cuda.cuCheckpointProcessUnlock(burn.pid(), nullptr), cuda::CUDA_SUCCESS);
    if (round % 2 == 0) must(gate().wait_drained({burn.pid()}, kPatience));
    burn.run_a_little();
  }
  burn.expect_same_as_alone();
}

/// What a process has open or mapped.
std::string files_of(std::string_view pid) {
  std::string files = must(read_file(fmt::format("/proc/{}/maps", pid)));
  for (const std::string& fd : must(list_directory(fmt::format("/proc/{}/fd", pid)))) {
    files += read_link(fmt::format("/proc/{}/fd/{}", pid, fd)).value_or("") + "\n";
  }
  return files;
}

TEST(Burn, ItsForkedChildrenHoldNothingOfTheDrivers) {
  BESIDE_A_SIMULATED_GPU();
  const Burn burn({"--steps", "1000000", "--step-ms", "5", "--fork-children", "2"});
  burn.run_a_little();
  const auto holds_driver = [](std::string_view pid) {
    const std::string files = files_of(pid);
    return contains(files, devices() + "/nvidia") || contains(files, "socket:");
  };
  EXPECT_TRUE(holds_driver(std::to_string(burn.pid())));
  const std::string children = must(read_file(fmt::format("/proc/{0}/task/{0}/children", burn.pid())));
  EXPECT_EQ(split(children, " \n").size(), 2);
  for (const std::string_view child : split(children, " \n")) {
    EXPECT_TRUE(wait_until([&] { return !holds_driver(child); }, kPatience)) << files_of(child);
  }
}

}  // namespace
}  // namespace gpurota::test
