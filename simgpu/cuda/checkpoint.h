// How a checkpoint call reaches the restore thread of its target: through a mailbox in a memfd, which the
// caller finds under /proc/PID/fd. It connects the target to nothing outside, so CRIU can dump and restore
// it.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>

#include <atomic>
#include <climits>
#include <ctime>

#include "simgpu/cuda/driver.h"

namespace gpurota::simgpu {

inline constexpr const char* kMailboxName = "cuda-restore";

struct Order {
  CheckpointCall call{};
  unsigned timeout_ms = 0;
  unsigned pair_count = 0;
  CUcheckpointGpuPair pairs[kMaxGpus] = {};
  /// The caller's host. After a move it is not the one that the target remembers.
  Text<PATH_MAX> directory;
};

struct Outcome {
  CUresult result = CUDA_SUCCESS;
  CUprocessState state{};
  /// The restore thread's id in the target's own PID namespace.
  int thread = 0;
};

struct Mailbox {
  uint32_t version = kWireVersion;
  /// The target's pid in its own namespace.
  int owner = 0;
  /// For the record of a call that the target does not survive.
  Text<64> job;
  /// Futex words. The order is the target's to read while they differ.
  std::atomic<uint32_t> ordered = 0;
  std::atomic<uint32_t> answered = 0;
  Order order;
  Outcome outcome;
};

inline void wait_while(std::atomic<uint32_t>& word, uint32_t value, const timespec* timeout) {
  ::syscall(SYS_futex, &word, FUTEX_WAIT, value, timeout, nullptr, 0);
}

inline void publish(std::atomic<uint32_t>& word, uint32_t value) {
  word = value;
  ::syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

CUresult start_restore_thread();

}  // namespace gpurota::simgpu
