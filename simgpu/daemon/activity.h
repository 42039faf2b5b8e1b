// When each process's kernels have lately kept one GPU busy, for NVML's utilisation.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <utility>

namespace gpurota::simgpu {

/// Times are Unix seconds. It is kept in short steps, so its size does not grow with the rate of kernels.
class Activity {
 public:
  /// How far back it knows.
  static constexpr double kMemory = 10;

  void add(pid_t pid, double start, double end);
  /// Each process's busy seconds between the two times.
  [[nodiscard]] std::map<pid_t, double> between(double from, double to) const;

 private:
  /// By the step's number, then by pid.
  std::map<std::pair<int64_t, pid_t>, double> busy_;
};

}  // namespace gpurota::simgpu
