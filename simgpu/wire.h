// What passes between a host's daemon and the libraries: the content of nvidiactl, and fixed-size messages.
#pragma once

#include <chrono>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "base/nvidia/cuda_abi.h"

namespace gpurota::simgpu {

/// Both ends must have the same.
inline constexpr uint32_t kWireVersion = 2;
inline constexpr unsigned kMaxGpus = 32;
inline constexpr const char* kControlFile = "/nvidiactl";
inline constexpr const char* kSocketFile = "/daemon.sock";

inline constexpr unsigned kFirstCheckpointDriver = 570;
inline constexpr unsigned kFirstMovingDriver = 580;

/// Times cross the socket in this form.
inline double unix_seconds(std::chrono::system_clock::time_point time = std::chrono::system_clock::now()) {
  return std::chrono::duration<double>(time.time_since_epoch()).count();
}

/// A string that can cross a socket. What does not fit is cut off.
template <size_t Size>
struct Text {
  char letters[Size] = {};

  void set(std::string_view text) { letters[text.copy(letters, Size - 1)] = '\0'; }
  [[nodiscard]] std::string get() const { return {letters, strnlen(letters, Size)}; }
};

/// Bit N stands for the host's GPU N.
using GpuSet = uint32_t;
constexpr GpuSet only(unsigned gpu) { return GpuSet{1} << gpu; }

struct GpuInfo {
  cuda::CUuuid uuid{};
  Text<48> uuid_text;
};

/// The start of nvidiactl. A GPU's index is also its minor number.
struct HostInfo {
  uint32_t version = kWireVersion;
  Text<32> driver_version;
  unsigned driver_major = 0;
  int cuda_version = 0;
  Text<64> model;
  uint64_t gpu_bytes = 0;
  uint64_t context_bytes = 0;
  bool persistence = true;
  /// Whether gpuPairs must name every GPU of the host, rather than those that the process sees.
  bool pairs_name_all = false;
  /// What the driver keeps of each GPU, over and above `gpu_bytes`.
  uint16_t reserved_mebibytes = 0;
  unsigned gpu_count = 0;
  GpuInfo gpus[kMaxGpus];
};

enum class CheckpointCall : uint32_t { kLock, kCheckpoint, kRestore, kUnlock, kGetState };
inline constexpr std::string_view kCallNames[] = {"lock", "checkpoint", "restore", "unlock"};

enum class Fault : uint32_t { kNone, kError, kHang, kCrash, kTerminal };
inline constexpr std::string_view kFaultNames[] = {"none", "error", "hang", "crash", "terminal"};

enum class WorkKind : uint32_t { kKernel, kCopy, kMemset, kPrefetch, kHostFunction, kMarker };
/// Only these kinds occupy a GPU, and are recorded.
inline constexpr std::string_view kWorkNames[] = {"kernel", "copy", "memset", "prefetch"};

/// Each names the fields that it uses. All but the two on work are answered.
enum class Verb : uint32_t {
  kReserve,    // gpu, bytes: held until released or the connection closes; the reply has the client's id
  kAllocate,   // as kReserve, and the reply carries a descriptor of that many bytes
  kRelease,    // gpu, bytes
  kUsage,      // gpu; the reply has bytes, and is followed by `number` of ProcessUsage
  kWorkBegan,  // number (an id), gpu, work, name, job, start, end
  kWorkEnded,  // the same
  kCallBegan,  // call, gpus, job; the reply has fault and code, and waits out a hang
  kCallEnded,  // call, gpus, job, code, bytes, number (the target's pid, or 0 for the sender)
  kCountXids,  // the reply's number is how many there have been
  kNextXid,    // gpus, number (how many to skip), bytes (milliseconds); the reply has gpu, code, number
  kInjectFault = 11,  // gpu, call, fault, code, number (how many times, or 0 for every time)
  kClearFaults,       // gpu
  kActivity,          // gpu, start, end; the reply is followed by `number` of ProcessActivity
  kAfflict,           // gpu, number (a Trouble), code (its Xid), bytes (whether it is permanent)
  kReset,             // gpus; a refusal has gpu, and the pid of its user as number, or 0 if the GPU is lost
  kReboot,
};

struct Request {
  uint32_t version = kWireVersion;
  Verb verb{};
  unsigned gpu = 0;
  GpuSet gpus = 0;
  uint64_t bytes = 0;
  uint64_t number = 0;
  int code = 0;
  CheckpointCall call{};
  Fault fault{};
  WorkKind work{};
  /// Unix seconds.
  double start = 0;
  double end = 0;
  Text<256> name;
  Text<64> job;
};

struct Reply {
  bool ok = false;
  Fault fault = Fault::kNone;
  int code = 0;
  unsigned gpu = 0;
  uint64_t bytes = 0;
  uint64_t number = 0;
};

struct ProcessActivity {
  int64_t pid = 0;
  /// The part of the time for which its kernels ran.
  double busy = 0;
};

struct ProcessUsage {
  int64_t pid = 0;
  uint64_t bytes = 0;
};

}  // namespace gpurota::simgpu
