// A simulated host for a test, and CUDA programs on it. A process can call cuInit only once, so the test's
// own never does: each program is a forked child.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/nvidia/cuda_driver.h"
#include "base/nvidia/nvml.h"
#include "base/process.h"
#include "tests/support/testing.h"

#define EXPECT_OK(...) EXPECT_EQ((__VA_ARGS__), CUDA_SUCCESS)

namespace gpurota::test {

using namespace cuda;
using Words = std::vector<std::string>;

inline constexpr Seconds kPatience{60};
inline constexpr size_t kMiB = size_t{1} << 20;
/// What a test host's GPU has, and what a context takes of it.
inline constexpr size_t kGpuBytes = 64 * kMiB;
inline constexpr size_t kContextBytes = 2 * kMiB;

inline constexpr const char* kSimgpu = GPUROTA_BUILD_DIR "/bin/gpurota-simgpu";
inline constexpr const char* kBurn = GPUROTA_BUILD_DIR "/bin/gpurota-burn";
inline constexpr const char* kLibraries = GPUROTA_BUILD_DIR "/lib/simgpu";

/// The simulated driver, loaded into this process.
const CudaDriver& cu();
ProgramOutput run(Words argv);

/// A line of the record. Strings are without their quotes, and all else is as JSON.
struct Entry : std::map<std::string, std::string> {
  [[nodiscard]] double number(const std::string& key) const { return std::stod(at(key)); }
};

class Host {
 public:
  /// Two GPUs, unless `options` say otherwise. This process and its later children use the newest host.
  explicit Host(Words options = {}, const std::string& name = "host0");
  ~Host();

  void start();
  /// Returns the daemon's exit code.
  int stop();
  void select() const;

  /// Runs `gpurota-simgpu inject` with what follows the host's name.
  [[nodiscard]] ProgramOutput try_inject(const Words& words) const;
  void inject(const Words& words) const;
  [[nodiscard]] std::string uuid(size_t gpu) const;
  [[nodiscard]] size_t used(size_t gpu) const;
  [[nodiscard]] std::vector<pid_t> processes(size_t gpu) const;
  /// The entries whose `key` has `value`, once there are at least `count`.
  [[nodiscard]] std::vector<Entry> record(const std::string& key, const std::string& value,
                                          size_t count) const;

  const TempDirectory root = scratch();
  const std::string name;
  const std::string devices;

 private:
  Words options_;
  std::optional<Process> daemon_;
};

/// Runs `body` in a child. Its failed expectations fail the test at `finish`, and it is killed otherwise.
class Program {
 public:
  explicit Program(const std::function<void(Program&)>& body, unsigned long namespaces = 0);
  ~Program();

  /// In the child: lets the test's `reached` return, then waits for `proceed`.
  void pause();
  /// In the test.
  void reached();
  void proceed();
  void finish();
  /// Returns its exit code.
  int wait();
  int kill();

  [[nodiscard]] pid_t pid() const { return process_->pid(); }
  /// Whether it neither pauses nor ends for a moment.
  [[nodiscard]] bool blocked() const;

 private:
  Fd channel_;
  std::optional<Process> process_;
};

/// Runs `body` to its end in a child that has a context on its first GPU.
void with_context(const std::function<void()>& body);

// The rest is for use inside a program.

void open_context(int device = 0);
CUdeviceptr allocate(size_t size, unsigned char fill);
std::string read_gpu(CUdeviceptr address, size_t size);
size_t free_bytes();
CUstream new_stream(unsigned flags = CU_STREAM_NON_BLOCKING);
CUevent new_event();
/// A kernel from a module that has `gpurota_spin`, `gpurota_burn_digest` and `other`.
CUfunction kernel(const char* name);
CUresult spin(CUstream stream, Seconds time);

/// Keeps a stream busy until it is opened.
class Barrier {
 public:
  explicit Barrier(CUstream stream);
  /// Opens it, and waits until the stream has come through.
  void open();

 private:
  std::atomic<bool> open_ = false;
  std::atomic<bool> passed_ = false;
};

/// A cgroup whose BPF device filter denies one device node. It is removed at the end, when it must be empty.
class Filter {
 public:
  explicit Filter(const std::string& node);
  ~Filter();

  /// Why this machine cannot make one, or empty.
  std::string obstacle;
  void add(pid_t pid) const;

 private:
  Result<> create(const std::string& node);
  std::string cgroup_;
};

}  // namespace gpurota::test
