#include "ckpt/parking/driver_helpers.h"

#include <algorithm>
#include <csignal>

#include "base/install.h"
#include "base/nvidia/cuda_abi.h"
#include "base/unix_socket.h"
#include "proto/framing.h"

namespace gpurota::ckpt {

namespace {

/// cuInit takes many seconds on a large host without persistence mode.
constexpr Seconds kStartDeadline{120};
constexpr Seconds kAskForExcuseEvery{0.5};

}  // namespace

DriverHelpers::~DriverHelpers() {
  for (const Helper& helper : idle_) helper.process.signal(SIGKILL);
}

void DriverHelpers::dismiss() {
  const std::lock_guard lock(mutex_);
  for (const Helper& helper : idle_) helper.process.signal(SIGKILL);
  for (const Helper& helper : idle_) (void)helper.process.ended(Seconds(5));
  idle_.clear();
}

Result<proto::DriverReply> DriverHelpers::call(const proto::DriverRequest& request, Seconds deadline) {
  Helper helper = TRY(take());
  auto reply = ask(helper, request, deadline);
  // Its cuInit failed, and only a new process can try that again.
  const bool spent = reply && request.call() == proto::DriverRequest::RESTORE &&
                     reply->result() == cuda::CUDA_ERROR_NOT_INITIALIZED;
  if (spent) {
    helper.process.signal(SIGKILL);
  } else if (reply) {
    const std::lock_guard lock(mutex_);
    idle_.push_back(std::move(helper));
  }
  return reply;
}

Result<DriverHelpers::Helper> DriverHelpers::take() {
  std::unique_lock lock(mutex_);
  std::erase_if(idle_, [](const Helper& helper) { return helper.process.ended(); });
  if (!idle_.empty()) {
    Helper helper = std::move(idle_.back());
    idle_.pop_back();
    return helper;
  }
  lock.unlock();
  auto [ours, theirs] = TRY(socket_pair());
  // Detached, because one that is stuck in the kernel could never be reaped.
  Process process = TRY(spawn({.argv = {installed_path("bin/gpurota-driver-helper")},
                               .descriptors = {{STDIN_FILENO, theirs.get()}},
                               .detached = true}));
  theirs.reset();
  Helper helper{std::move(process), std::move(ours)};
  TRY(ask(helper, {}, kStartDeadline));
  return helper;
}

Result<proto::DriverReply> DriverHelpers::ask(const Helper& helper, const proto::DriverRequest& request,
                                              Seconds deadline) const {
  (void)proto::send_message(helper.socket.get(), request);
  Seconds end = monotonic_now() + deadline;
  while (excuse_ && monotonic_now() < end &&
         !wait_readable(helper.socket.get(), std::min(deadline / 2, kAskForExcuseEvery))) {
    if (excuse_()) end = monotonic_now() + deadline;
  }
  auto reply = proto::receive_message<proto::DriverReply>(helper.socket.get(), end - monotonic_now());
  if (reply && reply->error().empty()) return reply;
  helper.process.signal(SIGKILL);
  if (reply) return Error{reply->error()};
  if (reply.error().os_code != ETIMEDOUT) return fail("the driver helper died");
  return Error{fmt::format("the driver did not answer within {}", format_duration(deadline)), ETIMEDOUT};
}

}  // namespace gpurota::ckpt
