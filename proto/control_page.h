// The control page: a file that the agent and the shims of one job share. It holds no pointer, descriptor
// or time, so it means the same after a restore. The job can write all of it: the agent trusts none of it.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <cstddef>
#include <cstdint>
#include <ctime>

namespace gpurota::control {

/// The environment variable that holds the page's path.
inline constexpr const char* kPathVariable = "GPUROTA_CONTROL_PAGE";

inline constexpr uint64_t kMagic = 0x3e61746f72757067;  // "gpurota>"
/// Raised only by a change that older readers cannot ignore. New fields take spare words, with 0 for absent.
inline constexpr uint32_t kVersion = 1;

/// The gate is a counter that rises at each change and is odd while open, so each closing has its own value.
constexpr bool is_open(uint32_t gate) { return (gate & 1) != 0; }

/// Written by the agent alone, and read at every launch.
struct alignas(64) Header {
  uint64_t magic;
  uint32_t version;
  /// A futex, woken at each change.
  uint32_t gate;
  /// Bytes on each GPU, over all of the job's processes; 0 is no limit.
  uint64_t memory_limit;
  uint32_t spare[10];
};

/// Written by every process, and so kept off the header's cache line.
struct alignas(64) Reports {
  /// A futex that a process raises and wakes after it has changed its slot.
  uint32_t count;
  uint32_t spare[15];
};

/// One process that uses CUDA.
struct alignas(64) Slot {
  /// A robust futex that holds the id of the shim's thread. The kernel takes the id out when the process
  /// exits, is killed or executes another program, and that frees the slot.
  uint32_t owner;
  /// As the process itself sees it.
  int32_t pid;
  /// The closed gate for which its calls and queued work have all finished, or else `kNotDrained`.
  uint32_t drained;
  /// Its calls, up to a second ago, to functions that are newer than the shim and were gated by their names.
  uint32_t unknown_calls;
  /// Not 0 once it has allocated managed memory.
  uint32_t managed_memory;
  uint32_t spare[11];
};

inline constexpr uint32_t kNotDrained = 1;
static_assert(is_open(kNotDrained), "no closed gate may equal it");

constexpr bool is_taken(uint32_t owner) { return (owner & FUTEX_TID_MASK) != 0; }

struct Page {
  Header header;
  Reports reports;
  Slot slots[1022];
};

static_assert(sizeof(Page) == 65536 && offsetof(Page, header.gate) == 12 && offsetof(Page, slots) == 128);

/// Sleeps while `*word` is `expected`, and may return early. The time is relative, because clocks jump in
/// a restore. Only the kernel touches `word`: on a truncated page this fails with EFAULT, and no signal.
inline long wait_for_change(const uint32_t* word, uint32_t expected, long microseconds) {
  const timespec timeout{microseconds / 1000000, microseconds % 1000000 * 1000};
  return syscall(SYS_futex, word, FUTEX_WAIT, expected, &timeout, nullptr, 0);
}

inline void wake_all(const uint32_t* word) {
  syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace gpurota::control
