// The checkpoint calls, in the process that makes them.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/text.h"
#include "simgpu/cuda/checkpoint.h"
#include "simgpu/files.h"

namespace gpurota::simgpu {
namespace {

/// The kernel shows a process's program only while it lives, and only to those who may trace it.
bool traceable(const std::string& process) { return !link_target(process + "/exe").empty(); }

/// The ids of a process or thread, from this process's PID namespace inwards.
std::vector<int> namespace_ids(const std::string& task) {
  const std::string status = read_whole(task + "/status").value_or("");
  std::vector<int> ids;
  for (const std::string_view line : split(status, "\n")) {
    if (!line.starts_with("NSpid:")) continue;
    for (const std::string_view id : split(line.substr(6), " \t"))
      ids.push_back(parse_number<int>(id).value_or(0));
  }
  return ids;
}

/// Another process's mailbox, which one caller at a time may use.
class Target {
 public:
  ~Target() {
    if (mailbox_ == nullptr) return;
    // Closing is not enough if another thread has forked.
    ::flock(file_.get(), LOCK_UN);
    ::munmap(mailbox_, sizeof *mailbox_);
  }

  CUresult open(int pid) {
    const std::string process = "/proc/" + std::to_string(pid);
    const std::string wanted = std::string("/memfd:") + kMailboxName + " (deleted)";
    for (const std::string& path : paths_in(process + "/fd")) {
      if (link_target(path) == wanted) path_ = path;
    }
    if (path_.empty()) return traceable(process) ? CUDA_ERROR_NOT_INITIALIZED : CUDA_ERROR_OPERATING_SYSTEM;
    file_.reset(::open(path_.c_str(), O_RDWR | O_CLOEXEC));
    if (::fstat(file_.get(), &identity_) != 0) return CUDA_ERROR_OPERATING_SYSTEM;
    if (identity_.st_size != sizeof(Mailbox)) return CUDA_ERROR_NOT_INITIALIZED;
    void* page = ::mmap(nullptr, sizeof(Mailbox), PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
    if (page == MAP_FAILED) return CUDA_ERROR_OPERATING_SYSTEM;
    mailbox_ = static_cast<Mailbox*>(page);
    // A child has its parent's descriptor until its fork handlers have run, or until exec.
    const std::vector<int> ids = namespace_ids(process);
    if (ids.empty()) return CUDA_ERROR_OPERATING_SYSTEM;
    if (mailbox_->owner != ids.back()) return CUDA_ERROR_NOT_INITIALIZED;
    return mailbox_->version == kWireVersion ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
  }

  /// Waits for as long as the target lives, frozen or not. Empty if it dies.
  std::optional<Outcome> carry_out(const Order& order) {
    // A caller that was killed may have left an order behind, which the target still carries out.
    if (TEMP_FAILURE_RETRY(::flock(file_.get(), LOCK_EX)) != 0 || !await_answer()) return std::nullopt;
    mailbox_->order = order;
    publish(mailbox_->ordered, mailbox_->ordered + 1);
    return await_answer() ? std::optional(mailbox_->outcome) : std::nullopt;
  }

  [[nodiscard]] Text<64> job() const { return mailbox_->job; }

 private:
  bool await_answer() {
    constexpr timespec kLivenessCheck{.tv_nsec = 20'000'000};
    for (uint32_t answered = 0; (answered = mailbox_->answered) != mailbox_->ordered;) {
      struct stat now {};
      if (::stat(path_.c_str(), &now) != 0 || now.st_ino != identity_.st_ino)
        return mailbox_->answered != answered;
      wait_while(mailbox_->answered, answered, &kLivenessCheck);
    }
    return true;
  }

  std::string path_;
  Fd file_;
  struct stat identity_ {};
  Mailbox* mailbox_ = nullptr;
};

/// `refusal` is the caller's own verdict on its arguments. The target records the calls that it answers.
Outcome send(int pid, Order order, CUresult refusal = CUDA_SUCCESS) {
  order.directory.set(device_directory());
  if (pid <= 0) return {.result = CUDA_ERROR_INVALID_VALUE};
  Target target;
  if (refusal == CUDA_SUCCESS) refusal = target.open(pid);
  Request record{
      .verb = Verb::kCallEnded, .number = static_cast<uint64_t>(pid), .code = refusal, .call = order.call};
  if (refusal == CUDA_SUCCESS) {
    if (const auto outcome = target.carry_out(order)) return *outcome;
    record.code = CUDA_ERROR_OPERATING_SYSTEM;
    record.job = target.job();
  }
  if (order.call != CheckpointCall::kGetState) ask_daemon(order.directory.get(), record);
  return {.result = static_cast<CUresult>(record.code)};
}

/// Arguments are optional, and whatever follows the first `used` bytes of them is reserved.
template <class Arguments>
CUresult check_reserved(const Arguments* arguments, size_t used) {
  if (arguments == nullptr) return CUDA_SUCCESS;
  const auto* bytes = reinterpret_cast<const char*>(arguments);
  const bool zeroed =
      std::all_of(bytes + used, bytes + sizeof *arguments, [](char byte) { return byte == 0; });
  return zeroed ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult prepare_restore(const CUcheckpointRestoreArgs* arguments, Order& order) {
  const auto host = read_host(device_directory());
  if (host && !host->persistence && Call().status() != CUDA_SUCCESS) return CUDA_ERROR_NOT_INITIALIZED;
  const bool moves = !host || host->driver_major >= kFirstMovingDriver;
  CU_TRY(check_reserved(arguments, moves ? offsetof(CUcheckpointRestoreArgs, reserved) : 0));
  if (arguments == nullptr || arguments->gpuPairsCount == 0) return CUDA_SUCCESS;
  if (arguments->gpuPairs == nullptr || arguments->gpuPairsCount > kMaxGpus) return CUDA_ERROR_INVALID_VALUE;
  order.pair_count = arguments->gpuPairsCount;
  std::copy_n(arguments->gpuPairs, order.pair_count, order.pairs);
  return CUDA_SUCCESS;
}

}  // namespace

CUresult caller::cuCheckpointProcessGetRestoreThreadId(int pid, int* thread) {
  if (thread == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const Outcome outcome = send(pid, {.call = CheckpointCall::kGetState});
  CU_TRY(outcome.result);
  for (const std::string& task : paths_in("/proc/" + std::to_string(pid) + "/task")) {
    const std::vector<int> ids = namespace_ids(task);
    if (!ids.empty() && ids.back() == outcome.thread) return give(thread, ids.front());
  }
  return CUDA_ERROR_OPERATING_SYSTEM;
}

CUresult caller::cuCheckpointProcessGetState(int pid, CUprocessState* state) {
  if (state == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const Outcome outcome = send(pid, {.call = CheckpointCall::kGetState});
  CU_TRY(outcome.result);
  return give(state, outcome.state);
}

CUresult caller::cuCheckpointProcessLock(int pid, CUcheckpointLockArgs* arguments) {
  const Order order{.call = CheckpointCall::kLock,
                    .timeout_ms = arguments != nullptr ? arguments->timeoutMs : 0};
  return send(pid, order, check_reserved(arguments, offsetof(CUcheckpointLockArgs, reserved0))).result;
}

CUresult caller::cuCheckpointProcessCheckpoint(int pid, CUcheckpointCheckpointArgs* arguments) {
  return send(pid, {.call = CheckpointCall::kCheckpoint}, check_reserved(arguments, 0)).result;
}

CUresult caller::cuCheckpointProcessRestore(int pid, CUcheckpointRestoreArgs* arguments) {
  Order order{.call = CheckpointCall::kRestore};
  const CUresult refusal = prepare_restore(arguments, order);
  return send(pid, order, refusal).result;
}

CUresult caller::cuCheckpointProcessUnlock(int pid, CUcheckpointUnlockArgs* arguments) {
  return send(pid, {.call = CheckpointCall::kUnlock}, check_reserved(arguments, 0)).result;
}

}  // namespace gpurota::simgpu
