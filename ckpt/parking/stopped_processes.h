// The driver does its checkpoint calls on a thread inside their target, so they hang on a process that Ctrl-Z
// has stopped.
#pragma once

#include <thread>

#include "ckpt/job_processes.h"

namespace gpurota::ckpt {

/// While it lives, the job's stopped CUDA processes run. It traces them and sends no SIGCONT, so their shell
/// never hears of it, and the kernel stops them again at its end, even if that is the caller's death.
class StoppedProcesses {
 public:
  explicit StoppedProcesses(const JobProcesses& job);

 private:
  std::jthread tracer_;
};

}  // namespace gpurota::ckpt
