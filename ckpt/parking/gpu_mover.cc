#include "ckpt/parking/gpu_mover.h"

#include <algorithm>

#include "base/nvidia/cuda_driver.h"
#include "ckpt/procfs.h"

namespace gpurota::ckpt {

using Request = proto::DriverRequest;
using Kind = Setback::Kind;

/// One edge of the driver's state machine.
struct GpuMover::Transition {
  Request request;
  std::string_view name;
  cuda::CUprocessState from;
  cuda::CUprocessState to;
  Seconds deadline;
};

namespace {

/// For a call that copies nothing.
constexpr Seconds kCallDeadline{10};
/// A thirtieth of what the stock driver reaches on an A100.
constexpr double kSlowestBytesPerSecond = 100e6;

Seconds copy_deadline(Bytes bytes) {
  return 2 * kCallDeadline + Seconds(static_cast<double>(bytes.count) / kSlowestBytesPerSecond);
}

Request request_for(Request::Call call, pid_t pid = 0) {
  Request request;
  request.set_call(call);
  request.set_pid(pid);
  return request;
}

/// A process that is on its way out fails the driver's calls a moment before it is gone. One that has
/// executed another program has left the driver as surely.
bool has_gone(pid_t pid) {
  return wait_until([&] { return !is_alive(pid) || !maps_driver(pid); }, Seconds(0.25));
}

}  // namespace

Result<> GpuMover::probe() {
  TRY(helpers_.call(request_for(Request::PROBE), kCallDeadline));
  return {};
}

Result<std::vector<pid_t>> GpuMover::cuda_processes(const std::vector<pid_t>& pids) {
  std::vector<pid_t> found;
  for (const pid_t pid : pids) {
    if (!maps_driver(pid)) continue;
    const auto reply = helpers_.call(request_for(Request::GET_THREAD, pid), kCallDeadline);
    if (!reply) return reply.error().within(describe_process(pid));
    if (reply->result() == cuda::CUDA_SUCCESS) found.push_back(pid);
  }
  return found;
}

Attempt GpuMover::lock(const std::vector<pid_t>& pids) {
  Request request = request_for(Request::LOCK);
  request.set_lock_timeout_ms(std::max(1U, static_cast<unsigned>(lock_timeout_.count() * 1000)));
  return advance_all(pids, {request, "lock", cuda::CU_PROCESS_STATE_RUNNING, cuda::CU_PROCESS_STATE_LOCKED,
                            lock_timeout_ + kCallDeadline});
}

Attempt GpuMover::evacuate(const std::vector<pid_t>& pids, Bytes bytes) {
  return advance_all(pids, {request_for(Request::CHECKPOINT), "checkpoint", cuda::CU_PROCESS_STATE_LOCKED,
                            cuda::CU_PROCESS_STATE_CHECKPOINTED, copy_deadline(bytes)});
}

Attempt GpuMover::bring_back(const std::vector<pid_t>& pids, const GpuPairs& pairs, Bytes bytes) {
  Transition restore{request_for(Request::RESTORE), "restore", cuda::CU_PROCESS_STATE_CHECKPOINTED,
                     cuda::CU_PROCESS_STATE_LOCKED, copy_deadline(bytes)};
  for (const auto& [from, to] : pairs) {
    Request::Pair* pair = restore.request.add_pairs();
    pair->set_from(from);
    pair->set_to(to);
  }
  for (const pid_t pid : pids) {
    Attempt setback = advance(pid, restore);
    // With some back on the GPUs and some not, the job can neither run nor count as parked.
    if (setback && pid != pids.front()) setback->kind = Kind::kLost;
    if (setback) return setback;
  }
  return {};
}

Attempt GpuMover::unlock(const std::vector<pid_t>& pids) {
  return advance_all(pids, {request_for(Request::UNLOCK), "unlock", cuda::CU_PROCESS_STATE_LOCKED,
                            cuda::CU_PROCESS_STATE_RUNNING, kCallDeadline});
}

Result<cuda::CUprocessState> GpuMover::state_of(pid_t pid, Seconds deadline) {
  const proto::DriverReply reply = TRY(helpers_.call(request_for(Request::GET_STATE, pid), deadline));
  TRY(check_cuda(static_cast<cuda::CUresult>(reply.result()), "cuCheckpointProcessGetState"));
  return static_cast<cuda::CUprocessState>(reply.state());
}

Attempt GpuMover::advance_all(const std::vector<pid_t>& pids, const Transition& transition) {
  for (const pid_t pid : pids) {
    if (Attempt setback = advance(pid, transition)) return setback;
  }
  return {};
}

Attempt GpuMover::advance(pid_t pid, const Transition& transition) {
  const std::string what = fmt::format("the driver could not {} {}", transition.name, describe_process(pid));
  // This waits behind any call that an earlier agent left under way, so it gets that call's deadline.
  const auto before = state_of(pid, transition.deadline);
  if (!before) return has_gone(pid) ? Attempt() : Setback(before.error().within(what));
  if (*before == cuda::CU_PROCESS_STATE_FAILED)
    return Setback(Kind::kLost, what + ": it is in a failed state");
  if (*before != transition.from) return {};

  Request request = transition.request;
  request.set_pid(pid);
  const auto reply = helpers_.call(request, transition.deadline);
  const auto result = reply ? static_cast<cuda::CUresult>(reply->result()) : cuda::CUDA_ERROR_UNKNOWN;
  if (result == cuda::CUDA_SUCCESS || has_gone(pid)) return {};
  std::string why = fmt::format("{}: {}", what, reply ? describe(result) : reply.error().message);
  if (result == cuda::CUDA_ERROR_NOT_READY && request.call() == Request::LOCK) {
    why = fmt::format("{}: its queued work did not finish within {}", what, format_duration(lock_timeout_));
  }
  if (result == cuda::CUDA_ERROR_OUT_OF_MEMORY && request.call() == Request::RESTORE) {
    return Setback(Kind::kLost, why);
  }

  // If it was the helper that died, the call itself may still be going on.
  const bool hung = !reply && reply.error().os_code == ETIMEDOUT;
  const auto after = state_of(pid, hung ? kCallDeadline : transition.deadline);
  if (after && *after == transition.to) return {};
  // A process whose Lock hangs has not been touched, and is probably still computing.
  if (!after && request.call() == Request::LOCK) return Setback(Kind::kLasting, why);
  if (!after || *after != transition.from) return Setback(Kind::kLost, why);
  return Setback(hung || result == cuda::CUDA_ERROR_NOT_SUPPORTED ? Kind::kLasting : Kind::kPassing, why);
}

}  // namespace gpurota::ckpt
