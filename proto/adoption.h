// How a process that gpurota did not start asks for a GPU. The shim has no protobuf, so these are plain
// structures, each sent whole on a Unix stream socket.
#pragma once

#include <cstdint>

namespace gpurota::adoption {

inline constexpr const char* kSocketVariable = "GPUROTA_SOCKET";
inline constexpr const char* kDefaultSocket = "/run/gpurota/agent.sock";
/// Added to the path of the agent's socket.
inline constexpr const char* kSocketSuffix = ".adopt";

inline constexpr uint32_t kVersion = 1;

/// Sent in the process's first cuInit. The agent reads the process's ids from the socket.
struct Request {
  uint32_t version;
  /// Whether CUDA_VISIBLE_DEVICES is set, and its value. Text ends in a NUL, or is refused.
  uint32_t has_visible_devices;
  char visible_devices[1024];
  /// Bit N is set if a device filter denies it nvidiaN. CUDA does not count such a GPU.
  uint64_t denied_devices;
  /// Its GPUROTA_ variables, as NAME=VALUE and a newline each.
  char settings[4096];
};

enum class Verdict : uint32_t {
  /// Print `text` on standard error, and wait for another reply.
  kWaiting = 1,
  /// Set CUDA_VISIBLE_DEVICES to `text`, map `page`, and go on through its gate.
  kAdopted = 2,
  /// Go on as if there were no agent.
  kIgnored = 3,
  /// Print `text`, and fail cuInit with CUDA_ERROR_NO_DEVICE.
  kRefused = 4,
};

/// If the connection breaks before a final verdict, the shim connects again and repeats its request, for as
/// long as the socket's file exists. If its very first connection fails, there is no agent.
struct Reply {
  Verdict verdict;
  char text[1024];
  /// With kAdopted. Processes that it starts join the same job through the environment: the shim sets
  /// GPUROTA_CONTROL_PAGE, GPUROTA_DEVICE_DIR and GPUROTA_JOB_ID from these.
  char page[1024];
  char device_directory[512];
  uint64_t job;
};

}  // namespace gpurota::adoption
