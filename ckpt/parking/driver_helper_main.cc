// gpurota-driver-helper: makes the driver's checkpoint calls for the agent, on the socket that is its
// standard input, until that closes.

#include <cstdio>
#include <cstdlib>
#include <limits>
#include <vector>

#include "base/nvidia/cuda_driver.h"
#include "proto/adoption.h"
#include "proto/checkpoint.pb.h"
#include "proto/framing.h"

namespace gpurota::ckpt {
namespace {

using Request = proto::DriverRequest;

/// Otherwise its refusals would read as saying that their targets do not use CUDA.
bool answers_uninitialised(const CudaDriver& driver) {
  constexpr int kNoProcess = std::numeric_limits<int>::max();
  cuda::CUprocessState state{};
  return driver.cuCheckpointProcessGetState(kNoProcess, &state) != cuda::CUDA_ERROR_NOT_INITIALIZED;
}

Result<CudaDriver> initialise() {
  ::unsetenv("CUDA_VISIBLE_DEVICES");
  // Where the shim is preloaded into everything, this keeps the helper from becoming a job.
  ::setenv(adoption::kSocketVariable, "/dev/null", 1);
  const CudaDriver driver = TRY(CudaDriver::load());
  if (driver.cuCheckpointProcessLock == nullptr) return fail("the driver has no checkpoint calls");
  // It fails while the fabric is not up, and can once any GPU is lost, which is just when the jobs on the
  // others must leave. Only Restore is said to need it, and only without persistence mode.
  const Result<> initialised = check_cuda(driver.cuInit(0), "cuInit");
  if (!initialised && !answers_uninitialised(driver)) return initialised.error();
  return driver;
}

cuda::CUresult restore(const CudaDriver& driver, const Request& request) {
  std::vector<cuda::CUcheckpointGpuPair> pairs;
  for (const Request::Pair& pair : request.pairs()) {
    const auto from = parse_uuid(pair.from());
    const auto to = parse_uuid(pair.to());
    if (!from || !to) return cuda::CUDA_ERROR_INVALID_VALUE;
    pairs.push_back({*from, *to});
  }
  cuda::CUcheckpointRestoreArgs args{.gpuPairs = pairs.empty() ? nullptr : pairs.data(),
                                     .gpuPairsCount = static_cast<unsigned>(pairs.size())};
  return driver.cuCheckpointProcessRestore(request.pid(), &args);
}

cuda::CUresult make_call(const CudaDriver& driver, const Request& request, proto::DriverReply& reply) {
  const int pid = request.pid();
  switch (request.call()) {
    case Request::PROBE:
      return cuda::CUDA_SUCCESS;
    case Request::GET_THREAD: {
      int thread = 0;
      return driver.cuCheckpointProcessGetRestoreThreadId(pid, &thread);
    }
    case Request::GET_STATE: {
      cuda::CUprocessState state{};
      const cuda::CUresult result = driver.cuCheckpointProcessGetState(pid, &state);
      reply.set_state(state);
      return result;
    }
    case Request::LOCK: {
      cuda::CUcheckpointLockArgs args{.timeoutMs = request.lock_timeout_ms()};
      return driver.cuCheckpointProcessLock(pid, &args);
    }
    case Request::CHECKPOINT: {
      cuda::CUcheckpointCheckpointArgs args{};
      return driver.cuCheckpointProcessCheckpoint(pid, &args);
    }
    case Request::RESTORE:
      return restore(driver, request);
    case Request::UNLOCK: {
      cuda::CUcheckpointUnlockArgs args{};
      return driver.cuCheckpointProcessUnlock(pid, &args);
    }
    default:
      return cuda::CUDA_ERROR_NOT_SUPPORTED;
  }
}

int serve() {
  if (::isatty(STDIN_FILENO) != 0) {
    std::fputs("gpurota-driver-helper is started by gpurota-agent\n", stderr);
    return 2;
  }
  const auto driver = initialise();
  while (const auto request = proto::receive_message<Request>(STDIN_FILENO)) {
    proto::DriverReply reply;
    if (driver) {
      reply.set_result(make_call(*driver, *request, reply));
    } else {
      reply.set_error(driver.error().message);
    }
    if (!proto::send_message(STDIN_FILENO, reply)) break;
  }
  return 0;
}

}  // namespace
}  // namespace gpurota::ckpt

int main() { return gpurota::ckpt::serve(); }
