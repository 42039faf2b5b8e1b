// Stands in for NVML, and for the helpers that make the driver's checkpoint calls.

#include "base/nvidia/nvml.h"
#include "base/nvidia/nvml_access.h"
#include "ckpt/parking/driver_helpers.h"
#include "tests/simulation/world/driver.h"
#include "tests/simulation/world/world.h"

namespace gpurota {

using simulation::DriverCall;
using simulation::here;
using simulation::JobCopy;
using simulation::kGpuMemory;
using simulation::world;

nvml::Patience::Patience(Seconds limit) : before_(limit) {}

nvml::Patience::~Patience() {}

Result<Nvml> Nvml::load() { return Nvml(nullptr); }

Result<std::string> Nvml::driver_version() const { return std::string("580.65.06"); }

Result<std::vector<Nvml::Gpu>> Nvml::gpus() const {
  std::vector<Gpu> found;
  found.reserve(here().gpus.size());
  for (unsigned index = 0; index < here().gpus.size(); ++index)
    found.push_back({index, here().gpus[index], "NVIDIA H100", index, kGpuMemory});
  return found;
}

Result<Nvml::Memory> Nvml::memory(const std::string& uuid) const {
  Bytes used;
  for (const ComputeProcess& process : TRY(compute_processes(uuid))) used += process.used;
  return Memory{kGpuMemory, kGpuMemory - used, used};
}

Result<std::vector<Nvml::ComputeProcess>> Nvml::compute_processes(const std::string& uuid) const {
  std::vector<ComputeProcess> found;
  for (const JobCopy& copy : here().copies) {
    for (const simulation::Worker& worker : copy.workers) {
      if (worker.is_on_gpus() && worker.gpus.contains(uuid))
        found.push_back({worker.pid, simulation::kWorkerMemory});
    }
  }
  return found;
}

Result<double> Nvml::utilisation(const std::string& /*uuid*/) const { return 1.0; }

Result<bool> Nvml::mig_mode(const std::string& /*uuid*/) const { return false; }

namespace ckpt {

namespace {

DriverCall::Kind kind_of(proto::DriverRequest::Call call) {
  switch (call) {
    case proto::DriverRequest::LOCK:
      return DriverCall::Kind::kLock;
    case proto::DriverRequest::CHECKPOINT:
      return DriverCall::Kind::kCheckpoint;
    case proto::DriverRequest::RESTORE:
      return DriverCall::Kind::kRestore;
    case proto::DriverRequest::UNLOCK:
      return DriverCall::Kind::kUnlock;
    default:
      return DriverCall::Kind::kAsk;
  }
}

}  // namespace

/// As with a real helper, the call goes on if the agent dies.
Result<proto::DriverReply> DriverHelpers::call(const proto::DriverRequest& request, Seconds deadline) {
  proto::DriverReply reply;
  JobCopy* copy = here().copy_with(request.pid());
  if (copy == nullptr || request.pid() == copy->init()) {
    reply.set_result(cuda::CUDA_ERROR_INVALID_VALUE);
    return reply;
  }
  const auto call =
      std::make_shared<DriverCall>(DriverCall{.kind = kind_of(request.call()), .on_end = [] {}});
  for (const auto& pair : request.pairs()) call->pairs[pair.from()] = pair.to();
  simulation::Worker& worker = copy->workers.at(request.pid() - copy->init() - 1);
  worker.calls.push_back(call);
  take_next_call(*copy, worker);
  if (call->kind != DriverCall::Kind::kAsk) here().act();

  for (Seconds end = monotonic_now() + deadline; !call->has_ended && monotonic_now() < end;) {
    call->on_end = world().timeline.waker();
    world().timeline.sleep(0.5);
    if (excuse_ && !call->has_ended && excuse_()) end = monotonic_now() + deadline;
  }
  if (call->helper_died) return fail("the driver helper died");
  if (!call->has_ended) {
    simulation::reach("a driver call ran out of time");
    call->abandoned = true;
    return Error{fmt::format("the driver did not answer within {}", format_duration(deadline)), ETIMEDOUT};
  }
  reply.set_result(call->result);
  reply.set_state(call->state);
  return reply;
}

}  // namespace ckpt
}  // namespace gpurota
