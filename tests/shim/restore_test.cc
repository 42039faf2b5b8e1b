// Real CRIU dumps and restores a process at each state of the gate, and the process goes on.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>

#include "base/install.h"
#include "base/process.h"
#include "proto/control_page.h"
#include "tests/shim/job.h"

namespace gpurota::test {
namespace {

std::vector<std::string> criu_command() {
  const std::string home = installed_path("lib/criu");
  if (path_exists(home + "/criu")) return {home + "/ld.so", "--library-path", home + "/lib", home + "/criu"};
  if (const auto program = find_program("criu", "/usr/local/sbin:/usr/sbin")) return {*program};
  return {};
}

/// In a file that both the test and its subject map.
struct Controls {
  std::atomic<uint64_t> launches;
  std::atomic<bool> capture;
  std::atomic<bool> hold_synchronize;
  /// What the subject has made of the two above.
  std::atomic<bool> capturing;
  std::atomic<bool> synchronize_is_held;
};

[[noreturn]] void launch_for_ever(Controls& controls) {
  setsid();
  close_range(0, ~0U, 0);
  driver().on_synchronize = [&] {
    while ((controls.synchronize_is_held = controls.hold_synchronize.load())) usleep(500);
  };
  call(symbol("cuInit"));
  call(symbol("cuCtxCreate_v4"));
  for (;; usleep(500)) {
    if (controls.capture != controls.capturing) {
      call(symbol(controls.capturing ? "cuStreamEndCapture" : "cuStreamBeginCapture_v2"), 0x2000);
      controls.capturing = !controls.capturing;
    }
    call(symbol("cuLaunchKernel"));
    ++controls.launches;
    const std::lock_guard lock(driver().mutex);
    driver().arrivals.clear();
  }
}

/// A process under the shim, in a PID namespace that the test has to itself.
class Subject {
 public:
  Subject() {
    const Fd file = must(open_file(directory_.path() + "/controls", O_RDWR | O_CREAT));
    must(write_all(file.get(), std::string(sizeof(Controls), '\0')));
    controls = static_cast<Controls*>(
        mmap(nullptr, sizeof(Controls), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0));
    driver_handle();
    pid_ = fork();
    if (pid_ == 0) launch_for_ever(*controls);
    agent.emplace(must(Gate::attach(page_)));
  }

  /// As in a job's image, the page comes back as a new file with the content that it had.
  void store_and_restore() {
    const std::string content = must(read_file(page_));
    const TempDirectory images = scratch();
    criu({"dump", "--tree", std::to_string(pid_)}, images);
    waitpid(pid_, nullptr, 0);
    must(replace_file(page_, content));
    criu({"restore", "--restore-detached"}, images);
    agent.emplace(must(Gate::attach(page_)));
  }

  [[nodiscard]] size_t count_threads() const {
    return must(list_directory(fmt::format("/proc/{}/task", pid_))).size();
  }

  bool drains(Seconds timeout = kPatience) { return static_cast<bool>(agent->wait_drained({pid_}, timeout)); }

  /// It runs, pauses only when its work is done, and runs again.
  void expect_sound() {
    expect_to_run();
    hold_in_drain();
    EXPECT_FALSE(drains(Seconds(0.05)));
    controls->hold_synchronize = false;
    EXPECT_TRUE(drains());
    expect_to_run();
  }

  void hold_in_drain() {
    controls->hold_synchronize = true;
    must(agent->close());
    EXPECT_TRUE(wait_until([&] { return controls->synchronize_is_held.load(); }, kPatience));
  }

  void expect_to_run() {
    must(agent->open());
    const uint64_t goal = controls->launches + 3;
    EXPECT_TRUE(wait_until([&] { return controls->launches >= goal; }, kPatience));
  }

  Controls* controls;
  std::optional<Gate> agent;

 private:
  static void criu(const std::vector<std::string>& arguments, const TempDirectory& images) {
    SpawnOptions options{.argv = criu_command(),
                         .environment = std::vector<std::string>{"PATH=/usr/sbin:/usr/bin"}};
    options.argv.insert(options.argv.end(), arguments.begin(), arguments.end());
    options.argv.insert(options.argv.end(),
                        {"--images-dir", images.path(), "--log-file", "log", "--manage-cgroups=ignore"});
    if (must(run_program(options, kPatience)).exit_code != 0)
      throw std::runtime_error(must(read_file(images.path() + "/log")));
  }

  TempDirectory directory_ = scratch();
  std::string page_ = std::getenv(control::kPathVariable);
  pid_t pid_;
};

#define AS_FIRST_PROCESS_OF_A_JOB()                                                       \
  REQUIRE_OR_SKIP(geteuid() == 0, "CRIU needs root");                                     \
  REQUIRE_OR_SKIP(!criu_command().empty(), "there is no CRIU; scripts/build fetches it"); \
  if (!is_job()) return run_again_as_job({}, {"/usr/bin/unshare", "--pid", "--kill-child", "--mount-proc"})

TEST(Restore, WhileHeldAtCuInit) {
  AS_FIRST_PROCESS_OF_A_JOB();
  Subject subject;
  // The shim's thread is the second.
  ASSERT_TRUE(wait_until([&] { return subject.count_threads() == 2; }, kPatience));
  subject.store_and_restore();
  EXPECT_EQ(subject.controls->launches, 0);
  subject.expect_sound();
}

TEST(Restore, WhileOpenAndThenWhileDrained) {
  AS_FIRST_PROCESS_OF_A_JOB();
  Subject subject;
  subject.expect_to_run();
  subject.store_and_restore();
  subject.expect_sound();
  must(subject.agent->close());
  ASSERT_TRUE(subject.drains());
  subject.store_and_restore();
  EXPECT_TRUE(subject.drains());
  subject.expect_sound();
}

TEST(Restore, WhileTheDriverHoldsTheDrain) {
  AS_FIRST_PROCESS_OF_A_JOB();
  Subject subject;
  subject.expect_to_run();
  subject.hold_in_drain();
  subject.store_and_restore();
  subject.expect_to_run();
  subject.controls->hold_synchronize = false;
  subject.expect_sound();
}

TEST(Restore, WhileACaptureKeepsAClosedGateAjar) {
  AS_FIRST_PROCESS_OF_A_JOB();
  Subject subject;
  subject.controls->capture = true;
  subject.expect_to_run();
  must(subject.agent->close());
  subject.store_and_restore();
  EXPECT_FALSE(subject.drains(Seconds(0.05)));
  subject.controls->capture = false;
  EXPECT_TRUE(subject.drains());
  subject.expect_sound();
}

}  // namespace
}  // namespace gpurota::test
