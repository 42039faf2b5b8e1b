// Word from the kernel, by BPF, that some process on this machine is starting CUDA.
#pragma once

#include <sys/types.h>

#include <memory>
#include <vector>

#include "base/result.h"

namespace gpurota::agent {

/// A start is only a reason to ask NVML: the process may be a job's, may be on another agent's GPUs, or may
/// never make a context. The processes themselves are not touched.
class CudaStarts {
 public:
  /// The program stays in the kernel for as long as the result, or a copy of it, lives.
  static Result<CudaStarts> attach();

  /// Readable while there are starts to take.
  [[nodiscard]] int fd() const;
  /// The pids since the last call, as the first PID namespace has them. In a flood, some are lost.
  std::vector<pid_t> take();

 private:
  struct Parts;
  explicit CudaStarts(std::shared_ptr<Parts> parts) : parts_(std::move(parts)) {}
  std::shared_ptr<Parts> parts_;
};

/// Attaches the program, and proves that it reports a thread with one of the driver's names.
Result<> try_cuda_starts();

}  // namespace gpurota::agent
