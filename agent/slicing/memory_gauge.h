// Tells a job's processes what NVML counts against them. The shim sees what a process allocates, but not what
// its contexts, code and stacks take.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "agent/gate.h"
#include "base/nvidia/nvml.h"

namespace gpurota::agent {

/// Thread-safe. NVML is loaded at the first question.
class MemoryGauge {
 public:
  /// Answers the open questions of the job on `gpus`, and then sleeps until it has more.
  void answer_and_wait(const Gate& gate, const std::vector<std::string>& gpus);

 private:
  Bytes measure(const Gate& gate, const std::string& gpu, pid_t pid_in_job);

  std::once_flag loading_;
  std::optional<Nvml> nvml_;
};

}  // namespace gpurota::agent
