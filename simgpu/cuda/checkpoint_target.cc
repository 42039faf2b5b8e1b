// The restore thread, which carries out checkpoint calls inside their target.
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <csignal>

#include "simgpu/cuda/checkpoint.h"
#include "simgpu/cuda/engine.h"
#include "simgpu/cuda/memory.h"
#include "simgpu/nvml_hold.h"

namespace gpurota::simgpu {
namespace {

Mailbox* mailbox = nullptr;
int mailbox_file = -1;

/// Where a call takes effect: for a restore the GPUs that it goes to, and otherwise those in use.
struct Placement {
  std::string directory;
  HostInfo host;
  /// The GPU behind each of the process's devices.
  std::vector<unsigned> gpus;
};

Placement current_placement() {
  Placement placement{driver().directory, driver().host};
  for (const Device& device : driver().devices) placement.gpus.push_back(device.gpu);
  return placement;
}

std::optional<unsigned> find_gpu(const HostInfo& host, const CUuuid& uuid) {
  for (unsigned gpu = 0; gpu < host.gpu_count; ++gpu) {
    if (std::memcmp(&host.gpus[gpu].uuid, &uuid, sizeof uuid) == 0) return gpu;
  }
  return std::nullopt;
}

/// For each GPU of the old host that the order names, its GPU on `host`.
CUresult read_pairs(const Order& order, const HostInfo& host, std::map<unsigned, unsigned>& moves) {
  GpuSet taken = 0;
  for (unsigned index = 0; index < std::min(order.pair_count, kMaxGpus); ++index) {
    const auto from = find_gpu(driver().host, order.pairs[index].oldUuid);
    const auto to = find_gpu(host, order.pairs[index].newUuid);
    if (!from || !to || (taken & only(*to)) != 0 || !moves.emplace(*from, *to).second)
      return CUDA_ERROR_INVALID_VALUE;
    taken |= only(*to);
  }
  if (host.pairs_name_all && moves.size() != driver().host.gpu_count) return CUDA_ERROR_INVALID_VALUE;
  return host.model.get() == driver().host.model.get() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/// Finds where a restore goes. A refusal here leaves the process checkpointed.
CUresult plan_restore(const Order& order, Placement& placement) {
  if (const std::string directory = order.directory.get(); !directory.empty())
    placement.directory = directory;
  const std::vector<unsigned> before = std::exchange(placement.gpus, {});
  const auto host = read_host(placement.directory);
  if (!host) return CUDA_ERROR_NO_DEVICE;
  placement.host = *host;
  std::map<unsigned, unsigned> moves;
  if (order.pair_count > 0) CU_TRY(read_pairs(order, *host, moves));
  std::vector<unsigned> after;
  for (const unsigned gpu : before) {
    if (order.pair_count > 0 && !moves.contains(gpu)) return CUDA_ERROR_INVALID_VALUE;
    const auto to = order.pair_count > 0 ? moves[gpu] : find_gpu(*host, driver().host.gpus[gpu].uuid);
    if (!to || !may_open(placement.directory, *to)) return CUDA_ERROR_INVALID_DEVICE;
    after.push_back(*to);
  }
  placement.gpus = std::move(after);
  return CUDA_SUCCESS;
}

CUresult lock_process(Lock& lock, unsigned timeout_ms) {
  Driver& state = driver();
  const auto quiet = [&] { return state.active_calls == 0 && engine_idle(); };
  state.locking = true;
  if (timeout_ms == 0) {
    state.changed.wait(lock, quiet);
  } else {
    state.changed.wait_for(lock, std::chrono::milliseconds(timeout_ms), quiet);
  }
  state.locking = false;
  if (!quiet()) return CUDA_ERROR_NOT_READY;
  state.state = CU_PROCESS_STATE_LOCKED;
  return CUDA_SUCCESS;
}

void detach() {
  for (Block* block : memory().blocks) block->release();
  driver().attachment.reset();
}

CUresult checkpoint_process() {
  for (const auto& [address, mapping] : memory().mappings) {
    if (mapping.kind == Mapping::Kind::kManaged) return CUDA_ERROR_NOT_SUPPORTED;
  }
  if (driver().filtered && driver().host.driver_major < kFirstMovingDriver) return CUDA_ERROR_NOT_SUPPORTED;
  const auto& blocks = memory().blocks;
  if (!std::all_of(blocks.begin(), blocks.end(), [](Block* block) { return block->copy_out(); })) {
    for (Block* block : blocks) block->drop_copy();
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  // The damage goes wherever the process does.
  for (const auto& [handle, context] : driver().contexts.objects) fault_of(*context);
  detach();
  suspend_nvml_hold();
  driver().state = CU_PROCESS_STATE_CHECKPOINTED;
  return CUDA_SUCCESS;
}

CUresult restore_process(const Placement& placement) {
  Driver& state = driver();
  state.attachment = Attachment::open(placement.directory);
  if (!state.attachment) return CUDA_ERROR_NO_DEVICE;
  state.directory = placement.directory;
  state.host = placement.host;
  for (size_t device = 0; device < state.devices.size(); ++device)
    state.devices[device].gpu = placement.gpus[device];
  for (const auto& [handle, context] : state.contexts.objects) context->since = Clock::now();
  for (Block* block : memory().blocks) {
    if (const CUresult result = block->acquire(); result != CUDA_SUCCESS) {
      detach();
      state.state = CU_PROCESS_STATE_FAILED;
      return result;
    }
  }
  resume_nvml_hold(state.directory, allowed_gpus(state.directory, state.host));
  state.state = CU_PROCESS_STATE_LOCKED;
  return CUDA_SUCCESS;
}

CUresult check_state(CheckpointCall call) {
  constexpr CUprocessState kNeeded[] = {CU_PROCESS_STATE_RUNNING, CU_PROCESS_STATE_LOCKED,
                                        CU_PROCESS_STATE_CHECKPOINTED, CU_PROCESS_STATE_LOCKED};
  if (call == CheckpointCall::kRestore && driver().state == CU_PROCESS_STATE_FAILED)
    return CUDA_ERROR_OPERATING_SYSTEM;
  return driver().state == kNeeded[static_cast<size_t>(call)] ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_STATE;
}

/// Lets an injected fault strike. The program goes on during a hang, unless it is locked already.
CUresult suffer_fault(Lock& lock, const std::string& directory, Request call) {
  call.verb = Verb::kCallBegan;
  lock.unlock();
  const Reply reply = ask_daemon(directory, call).value_or(Reply{});
  lock.lock();
  switch (reply.fault) {
    case Fault::kError:
      return static_cast<CUresult>(reply.code);
    case Fault::kTerminal:
      driver().state = CU_PROCESS_STATE_FAILED;
      return CUDA_ERROR_UNKNOWN;
    case Fault::kCrash:
      // The first process of a PID namespace cannot be killed from inside it.
      ::kill(getpid(), SIGKILL);
      ::_exit(128 + SIGKILL);
    default:
      return CUDA_SUCCESS;
  }
}

CUresult perform(Lock& lock, const Order& order, const Placement& placement) {
  if (order.call == CheckpointCall::kLock) return lock_process(lock, order.timeout_ms);
  if (order.call == CheckpointCall::kCheckpoint) return checkpoint_process();
  if (order.call == CheckpointCall::kRestore) return restore_process(placement);
  driver().state = CU_PROCESS_STATE_RUNNING;
  return CUDA_SUCCESS;
}

/// Its GPUs are those on which the process has memory, or else all that it sees.
Request record_of(CheckpointCall call, const Placement& placement) {
  Request record{.verb = Verb::kCallEnded, .call = call};
  record.job.set(driver().job);
  for (const Block* block : memory().blocks) {
    record.bytes += block->size;
    if (!placement.gpus.empty()) record.gpus |= only(placement.gpus[block->device]);
  }
  if (record.gpus == 0) {
    for (const unsigned gpu : placement.gpus) record.gpus |= only(gpu);
  }
  return record;
}

Outcome carry_out(Lock& lock, const Order& order) {
  if (order.call >= CheckpointCall::kGetState) return {.state = driver().state, .thread = gettid()};
  Placement placement = current_placement();
  CUresult result = check_state(order.call);
  if (result == CUDA_SUCCESS && order.call == CheckpointCall::kRestore)
    result = plan_restore(order, placement);
  Request record = record_of(order.call, placement);
  if (result == CUDA_SUCCESS) result = suffer_fault(lock, placement.directory, record);
  if (result == CUDA_SUCCESS) result = perform(lock, order, placement);
  record.code = result;
  ask_daemon(placement.directory, record);
  driver().changed.notify_all();
  return {.result = result};
}

void serve_orders() {
  for (uint32_t answered = 0;;) {
    while (mailbox->ordered == answered) wait_while(mailbox->ordered, answered, nullptr);
    // Held until the answer is out: a program that an Unlock lets go may exit at once.
    Lock lock(driver().mutex);
    mailbox->outcome = carry_out(lock, mailbox->order);
    publish(mailbox->answered, ++answered);
  }
}

/// The restore thread does not follow a fork.
void drop_mailbox() {
  if (mailbox == nullptr) return;
  ::munmap(std::exchange(mailbox, nullptr), sizeof(Mailbox));
  ::close(mailbox_file);
}

}  // namespace

CUresult start_restore_thread() {
  pthread_atfork(nullptr, nullptr, drop_mailbox);
  const Lock no_forks = hold_forks();
  Fd file(::memfd_create(kMailboxName, MFD_CLOEXEC));
  // Written whole, so that a caller finds either no mailbox or a ready one.
  Mailbox empty{.owner = getpid()};
  empty.job.set(driver().job);
  if (::write(file.get(), &empty, sizeof empty) != sizeof empty) return CUDA_ERROR_OPERATING_SYSTEM;
  void* page = ::mmap(nullptr, sizeof(Mailbox), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (page == MAP_FAILED) return CUDA_ERROR_OPERATING_SYSTEM;
  mailbox = static_cast<Mailbox*>(page);
  mailbox_file = file.release();
  start_thread("cuda-restore", serve_orders);
  return CUDA_SUCCESS;
}

}  // namespace gpurota::simgpu
