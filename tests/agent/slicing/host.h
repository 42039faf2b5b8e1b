// A simulated host for the slicer's tests and benchmark: its GPUs, their record, and programs run as jobs.
// Failures are thrown.
#pragma once

#include <string>
#include <vector>

#include "agent/gate.h"
#include "base/files.h"
#include "base/process.h"

namespace gpurota::test {

/// A program that is killed, if need be, when this goes.
class Child {
 public:
  explicit Child(const SpawnOptions& options);
  Child(const Child&) = delete;
  ~Child();

  const Process process;
};

/// A kernel in the GPU's record, in Unix seconds.
struct Kernel {
  std::string gpu;
  double start = 0;
  double end = 0;
};

/// This process gets the simulated NVML too, as an agent would.
class SimulatedHost {
 public:
  explicit SimulatedHost(int gpus = 1);

  [[nodiscard]] const std::vector<std::string>& gpus() const { return gpus_; }
  [[nodiscard]] std::string file(const std::string& name) const { return directory_.path() + "/" + name; }
  [[nodiscard]] std::string page(uint64_t job) const;
  /// Creates it, the first time.
  [[nodiscard]] Gate gate(uint64_t job) const;

  /// For a process of `job` that sees `gpus`.
  [[nodiscard]] std::vector<std::string> environment(uint64_t job, const std::vector<std::string>& gpus,
                                                     bool with_shim = true) const;
  /// In order of their starts.
  [[nodiscard]] std::vector<Kernel> kernels(uint64_t job) const;

 private:
  TempDirectory directory_;
  Child daemon_;
  std::vector<std::string> gpus_;
};

}  // namespace gpurota::test
