// Looks at an interactive job, several times a second, for `plan_idleness`.
#pragma once

#include <cstdint>
#include <future>
#include <optional>

#include "agent/logic/job_idle.h"
#include "agent/steps/job_site.h"

namespace gpurota::agent {

/// Keeps nothing that matters: after a restart of the agent, idleness is counted from then.
class IdleWatch {
 public:
  /// How often to look. It is also how long a CUDA call waits before its job asks for GPUs.
  static constexpr Seconds kPeriod{0.2};

  /// `working` says that a step is under way. A job that is at rest is
  /// also thawed after a dump, and kept off the GPUs.
  GpuUseSeen look(const Host& host, const JobDirectory& directory, const proto::JobRecord& job, bool working);

 private:
  /// The latest answer of a search on another thread: a job can have any number of mappings, and reading them
  /// waits for a process that is stuck on a file server.
  bool finds_caller(const JobSite& site);
  bool is_using_gpus(const Host& host, const JobSite& site, const proto::JobRecord& job);
  void tend(const Host& host, const JobSite& site, const proto::JobRecord& job);

  std::future<bool> search_;
  bool caller_found_ = false;
  std::optional<Seconds> used_at_;
  Seconds sampled_at_{};
  uint64_t last_sample_ = 0;
  std::optional<uint64_t> thawed_after_dump_;
};

}  // namespace gpurota::agent
