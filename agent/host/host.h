// What the agent has to work with on its host.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "agent/config.h"
#include "agent/host/move_history.h"
#include "agent/host/seating.h"
#include "agent/sandbox/cgroup.h"
#include "agent/storage/tiers.h"
#include "base/nvidia/nvml.h"
#include "ckpt/criu.h"
#include "ckpt/parking/gpu_mover.h"
#include "ckpt/parking/host_memory.h"
#include "proto/host.pb.h"
#include "proto/job_directory.pb.h"

namespace gpurota::agent {

/// The first drivers that can checkpoint a process, and that can restore one onto other GPUs.
constexpr int kParkDriver = 570;
constexpr int kMoveDriver = 580;

struct HostGpu {
  proto::Gpu info;
  /// Absent if its device file is not there.
  std::optional<dev_t> device;
};

/// What users type in -G for a model name: `h100` for `NVIDIA H100 80GB HBM3`.
std::string gpu_type_of(std::string_view model);

/// Made once, at the start. After that it is only read, apart from the members that lock for themselves.
struct Host {
  explicit Host(Config settings);

  /// Whoever manages the host's cgroups has handed this one over, unless it is the root.
  [[nodiscard]] Result<Cgroup> parent_cgroup() const;
  /// The cgroup above all that this agent makes.
  [[nodiscard]] Result<Cgroup> find_cgroup() const;
  /// Where supervisors live, out of reach of whatever stops the agent.
  [[nodiscard]] std::optional<Cgroup> supervisors() const;
  /// What a job called `name` gets here, given what the host is `able` to do.
  [[nodiscard]] proto::Confinement confinement_for(const proto::Abilities& able,
                                                   const std::string& name) const;
  [[nodiscard]] std::vector<dev_t> devices_of(const std::vector<std::string>& uuids) const;
  [[nodiscard]] std::vector<std::string> all_uuids() const;
  /// The available memory below which parked jobs are stored.
  [[nodiscard]] Bytes store_below() const;
  /// 0 with no driver.
  [[nodiscard]] int driver_major() const;
  [[nodiscard]] const proto::Abilities& abilities() const { return info.diagnosis().abilities(); }

  Config config;
  Result<Nvml> nvml;
  /// Every GPU of the host. Those that the agent gives out are in `info`.
  std::vector<HostGpu> gpus;
  /// Why `info` has no GPU, if it has none.
  std::string no_gpus;
  /// `diagnosis` is added by whoever ran the checks.
  proto::HostInfo info;
  Result<ckpt::Criu> criu;

  mutable ckpt::GpuMover mover;
  mutable ckpt::HostMemory memory;
  mutable MoveHistory moves;
  mutable Seating seating;
  mutable Tiers tiers{config};
};

}  // namespace gpurota::agent
