#include "agent/logic/grant.h"

#include <algorithm>

#include "agent/logic/job_record.h"
#include "base/ranges.h"

namespace gpurota::agent {

namespace {

std::string why_not_seat(const proto::JobSpec& spec, const proto::Gpu& gpu,
                         const std::vector<const proto::JobRecord*>& holders) {
  unsigned weights = weight_of(spec);
  uint64_t memory = spec.gpu_memory_bytes();
  for (const proto::JobRecord* holder : holders) {
    if (!contains(holder->gpus(), gpu.uuid())) continue;
    const proto::JobSpec& other = holder->assignment().spec();
    weights += weight_of(other);
    memory += other.gpu_memory_bytes();
    if (!spec.share_gpu() || !other.share_gpu() || weights > 100 || memory > gpu.memory_bytes()) {
      return fmt::format("job {} still holds {}", holder->status().job(), gpu.uuid());
    }
  }
  return "";
}

}  // namespace

std::string why_not_grant(const proto::Assignment& assignment, const Config& config,
                          const proto::HostInfo& host, const std::vector<const proto::JobRecord*>& holders,
                          const std::set<std::string>& taken) {
  const proto::JobSpec& spec = assignment.spec();
  const uint32_t owner = spec.owner().uid();
  if (host.observing()) return "this host only observes";
  if (!spec.has_owner() || spec.argv().empty()) return "the leader did not say what to run";
  if (spec.share_gpu() && (spec.weight() == 0 || spec.gpu_memory_bytes() == 0))
    return "the leader did not say how much of a GPU it takes";
  if (owner == 0 && !config.allow_root) return "this host does not run jobs as root";
  if (host.agent_uid() != 0 && owner != host.agent_uid())
    return "the agent is not root, and runs only its own user's jobs";
  for (const std::string& uuid : assignment.gpus()) {
    const auto gpu = std::find_if(host.gpus().begin(), host.gpus().end(),
                                  [&](const proto::Gpu& own) { return own.uuid() == uuid; });
    if (gpu == host.gpus().end()) return "this host has no GPU " + uuid;
    if (taken.contains(uuid)) return "a process outside any job is using " + uuid;
    if (std::string why = why_not_seat(spec, *gpu, holders); !why.empty()) return why;
  }
  return "";
}

}  // namespace gpurota::agent
