#include "ckpt/parking/park.h"

#include <algorithm>

#include "base/ranges.h"
#include "ckpt/procfs.h"

namespace gpurota::ckpt {

using Kind = Setback::Kind;

namespace {

/// A job without the shim can start another CUDA process while its others are being parked.
constexpr int kMostRounds = 3;
/// The driver frees a dead or parked process's memory a little after the fact.
constexpr Seconds kSettleTime{2};
/// Rebuilding contexts can take more memory than they ended up with: this part of the GPU is kept for that.
constexpr uint64_t kContextRoomDivisor = 50;

/// Notes what `pids` have on each GPU, and returns how much of that has yet to leave.
Result<Bytes> measure(const Nvml& nvml, const std::vector<pid_t>& pids, proto::ParkedState& state) {
  Bytes total;
  for (proto::GpuUse& use : *state.mutable_gpus()) {
    Bytes used;
    for (const Nvml::ComputeProcess& process : TRY(nvml.compute_processes(use.gpu()))) {
      // In a container NVML can give pids that mean nothing here. Counting those errs on the safe side.
      if (contains(pids, process.pid) || (!pids.empty() && !is_alive(process.pid))) used += process.estimated;
    }
    use.set_used_bytes(std::max(use.used_bytes(), used.count));
    total += used;
  }
  for (const pid_t pid : pids) {
    if (const pid_t inside = pid_in_job(pid); !contains(state.processes(), inside))
      state.add_processes(inside);
  }
  return total;
}

/// Fails if any process of the job still has a context on its GPUs.
Result<> check_gone(const ParkTools& tools, const JobProcesses& job, const proto::ParkedState& state) {
  const std::vector<pid_t> pids = job.pids();
  // One that has only just opened a GPU has no context yet, and nothing would keep it from making one.
  if (job.runs_while_parked()) {
    for (const pid_t pid : TRY(tools.mover.cuda_processes(pids))) {
      if (!contains(state.processes(), pid_in_job(pid)))
        return fail("{} has begun to use CUDA meanwhile", describe_process(pid));
    }
  }
  for (const proto::GpuUse& use : state.gpus()) {
    for (const Nvml::ComputeProcess& process : TRY(tools.nvml.compute_processes(use.gpu()))) {
      if (contains(pids, process.pid)) return fail("{} still holds its GPU", describe_process(process.pid));
    }
  }
  return {};
}

/// A job that filled its GPU must not be asked for more room than the empty GPU has.
Result<> note_room_needed(const Nvml& nvml, proto::ParkedState& state) {
  for (proto::GpuUse& use : *state.mutable_gpus()) {
    const Nvml::Memory memory = TRY(nvml.memory(use.gpu()));
    const uint64_t used = use.used_bytes();
    const uint64_t roomy = used == 0 ? 0 : used + memory.total.count / kContextRoomDivisor;
    use.set_needed_bytes(std::max(used, std::min(roomy, memory.free.count)));
  }
  return {};
}

std::vector<pid_t> parked_processes(const JobProcesses& job, const proto::ParkedState& state) {
  std::vector<pid_t> pids = job.pids();
  std::erase_if(pids, [&](pid_t pid) { return !contains(state.processes(), pid_in_job(pid)); });
  return pids;
}

/// Every process is locked before any is checkpointed, since one may be waiting for another's work.
Attempt park_present(const ParkTools& tools, const JobProcesses& job, proto::ParkedState& state,
                     const std::function<Result<>()>& on_locked) {
  TRY(job.thaw());
  const std::vector<pid_t> pids = TRY(tools.mover.cuda_processes(job.pids()));
  TRY(measure(tools.nvml, pids, state));
  if (Attempt setback = tools.mover.lock(pids)) return setback;
  const Bytes bytes = TRY(measure(tools.nvml, pids, state));
  const auto reservation = tools.memory.reserve(bytes);
  if (!reservation) return Setback(Kind::kShortOfMemory, reservation.error().message);
  TRY(on_locked());
  if (Attempt setback = tools.mover.evacuate(pids, total_used(state))) return setback;
  TRY(job.freeze());
  return {};
}

Attempt park_all(const ParkTools& tools, const JobProcesses& job, proto::ParkedState& state,
                 const std::function<Result<>()>& on_locked) {
  Result<> gone;
  for (int round = 0; round < kMostRounds; ++round) {
    if (Attempt setback = park_present(tools, job, state, on_locked)) return setback;
    if (wait_until([&] { return bool(gone = check_gone(tools, job, state)); }, kSettleTime / kMostRounds)) {
      TRY(note_room_needed(tools.nvml, state));
      return {};
    }
  }
  return gone.error();
}

/// Undoes however much of a park was done. The GPUs are still the job's, so its memory fits.
Attempt roll_back(const ParkTools& tools, const JobProcesses& job, const proto::ParkedState& state) {
  TRY(job.thaw());
  const std::vector<pid_t> pids = parked_processes(job, state);
  if (Attempt setback = tools.mover.bring_back(pids, {}, total_used(state))) return setback;
  return tools.mover.unlock(pids);
}

/// For when nothing has been checkpointed: a process that does not answer may simply never have been locked.
Attempt unlock_those_that_answer(const ParkTools& tools, const JobProcesses& job,
                                 const proto::ParkedState& state) {
  for (const pid_t pid : parked_processes(job, state)) {
    if (Attempt setback = tools.mover.unlock({pid}); setback && setback->kind == Kind::kLost) return setback;
  }
  return {};
}

}  // namespace

Result<Bytes> used_by(const Nvml& nvml, const std::string& gpu, const std::vector<pid_t>& pids) {
  Bytes used;
  for (const Nvml::ComputeProcess& process : TRY(nvml.compute_processes(gpu))) {
    if (contains(pids, process.pid)) used += process.used;
  }
  return used;
}

Bytes total_used(const proto::ParkedState& state) {
  Bytes total;
  for (const proto::GpuUse& use : state.gpus()) total += Bytes{use.used_bytes()};
  return total;
}

Attempt park(const ParkTools& tools, const JobProcesses& job, proto::ParkedState& state,
             const std::function<Result<>()>& on_locked) {
  bool evacuating = !state.processes().empty();
  Attempt setback = park_all(tools, job, state, [&] {
    evacuating = true;
    return on_locked();
  });
  if (!setback || setback->kind == Kind::kLost) return setback;
  if (const Attempt stuck =
          evacuating ? roll_back(tools, job, state) : unlock_those_that_answer(tools, job, state)) {
    return Setback(Kind::kLost, fmt::format("{}, and then {}", setback->message, stuck->message));
  }
  return setback;
}

Result<> check_room(const ParkTools& tools, const JobProcesses& job, const proto::ParkedState& state,
                    const GpuPairs& pairs) {
  // With no CUDA process there are no pairs, and its former GPUs may be another host's.
  if (state.processes().empty()) return {};
  const auto fits = [&](const proto::GpuUse& use) -> Result<> {
    const auto pair =
        std::find_if(pairs.begin(), pairs.end(), [&](const auto& p) { return p.first == use.gpu(); });
    const std::string& gpu = pair == pairs.end() ? use.gpu() : pair->second;
    // After a crash, some of the job may be back already.
    const Bytes own = TRY(used_by(tools.nvml, gpu, job.pids()));
    const Bytes room = TRY(tools.nvml.memory(gpu)).free + own;
    if (room.count >= use.needed_bytes() || (own.count > 0 && own.count >= use.used_bytes())) return {};
    return fail("it needs {} on {} and only {} is free", format_size({use.needed_bytes()}), gpu,
                format_size(room));
  };
  Result<> verdict;
  for (const proto::GpuUse& use : state.gpus()) {
    if (!wait_until([&] { return bool(verdict = fits(use)); }, kSettleTime)) break;
  }
  return verdict;
}

Attempt unpark(const ParkTools& tools, const JobProcesses& job, const proto::ParkedState& state,
               const GpuPairs& pairs) {
  TRY(check_room(tools, job, state, pairs));
  TRY(job.thaw());
  std::vector<pid_t> pids = parked_processes(job, state);
  // A pid may have passed to a program that has loaded the driver and waits at the gate.
  if (job.runs_while_parked()) pids = TRY(tools.mover.cuda_processes(pids));
  if (Attempt setback = tools.mover.bring_back(pids, pairs, total_used(state))) return setback;
  // Its memory is on the GPUs now, so there is no staying parked.
  Attempt setback;
  for (int round = 0; round < kMostRounds; ++round) {
    setback = tools.mover.unlock(pids);
    if (!setback || setback->kind != Kind::kPassing) break;
  }
  if (setback) setback->kind = Kind::kLost;
  return setback;
}

}  // namespace gpurota::ckpt
