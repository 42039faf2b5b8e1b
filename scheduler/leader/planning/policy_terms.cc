#include "scheduler/leader/planning/policy_terms.h"

#include <algorithm>
#include <map>

#include "base/ranges.h"
#include "proto/names.h"
#include "scheduler/leader/jobs/destinations.h"
#include "scheduler/leader/jobs/groups.h"

namespace gpurota::leader {
namespace {

policy::JobClass policy_class(const proto::JobSpec& spec) {
  if (spec.job_class() == proto::CLASS_INTERACTIVE) return policy::JobClass::kInteractive;
  return spec.job_class() == proto::CLASS_DEBUG ? policy::JobClass::kDebug : policy::JobClass::kBatch;
}

}  // namespace

std::string type_of(const proto::Gpu& gpu) {
  return is_gpu_type(gpu.model(), gpu.type()) ? gpu.model() : gpu.type() + " " + gpu.model();
}

bool is_asked_for(const proto::Gpu& gpu, const proto::JobSpec& spec) {
  const Uuids& named = spec.adoption().gpus();
  if (!named.empty() && !contains(named, gpu.uuid())) return false;
  return spec.gpu_type().empty() || is_gpu_type(type_of(gpu), spec.gpu_type());
}

policy::HostGpus positions_of(const Host& host, const Uuids& uuids) {
  policy::HostGpus found{.host = host.info.name()};
  for (size_t position = 0; position < host.uuids.size(); ++position) {
    if (contains(uuids, host.uuids[position])) found.gpus.push_back(static_cast<int>(position));
  }
  return found;
}

Seconds counted_cost(double measured_s) { return Seconds(std::max(0.0, measured_s - 1)); }

policy::JobSpec policy_spec(const State& state, const Job& job) {
  const proto::JobSpec& spec = job.spec();
  policy::JobSpec result{.id = job.id(),
                         .account = spec.account(),
                         .user = user_name(spec.owner()),
                         .job_class = policy_class(spec),
                         .submitted = Seconds(job.submitted_at()),
                         .gpus = static_cast<int>(spec.gpus()),
                         .gpu_type = spec.gpu_type(),
                         .weight = weight_of(job),
                         .gpu_memory = {spec.gpu_memory_bytes()},
                         .cpus = spec.cpus(),
                         .memory = {spec.memory_bytes()},
                         .required_host = spec.host(),
                         .may_span_hosts = job.gang(),
                         .same = spec.same(),
                         .replaces = job.replacing() && !job.has_holding(),
                         .window = Seconds(spec.min_runtime_s()),
                         .priority = spec.priority(),
                         .suspend_cost = counted_cost(job.suspend_cost_s()),
                         .resume_cost = counted_cost(job.resume_cost_s())};
  if (spec.time_limit_s() > 0) result.time_limit = Seconds(spec.time_limit_s());
  if (spec.deadline() > 0) result.deadline = Seconds(spec.deadline()) + state.policy_skew;
  add_group_terms(state, job, result);
  return result;
}

std::optional<policy::Suspension> suspension_of(const State& state, const Job& job) {
  // A process that names its GPUs is tied to them from the start.
  if (const Uuids& named = job.spec().adoption().gpus(); !named.empty()) {
    return policy::Suspension{positions_of(state.hosts.at(job.spec().host()), named), true};
  }
  if (job.gang()) return policy::Suspension{.hosts = gang_hosts(state, job)};
  const proto::ImageInfo* image = portable_image(job);
  if (job.state() == proto::STATE_PENDING || (!job.on_host() && image == nullptr)) return std::nullopt;
  // It keeps no memory as far as the policy knows: the agent stores parked jobs when memory runs short.
  const Uuids& former = job.former_gpus().empty() ? job.last_stint().gpus() : job.former_gpus();
  policy::Suspension suspension{.same_gpus = is_tied_to_gpus(job) || is_adopted(job)};
  if (job.on_host()) suspension.former = positions_of(state.hosts.at(job.host()), former);
  if (image != nullptr) suspension.hosts = destinations_of(state, job, *image);
  if (image != nullptr || suspension.former.gpus.empty()) suspension.gpu_type = job.gpu_type();
  return suspension;
}

std::vector<policy::UsageRecord> charges_of(const Job& job, policy::Time acquired, Seconds held) {
  const auto& toggles = job.holding().charge_toggles_s();
  std::map<std::string, double> gpus_by_type;
  for (const proto::Member& member : job.members()) gpus_by_type[member.gpu_type()] += member.gpus_size();
  if (gpus_by_type.empty()) gpus_by_type[job.gpu_type()] = size_of(job);
  std::vector<policy::UsageRecord> charges;
  for (int i = 0; i < toggles.size(); i += 2) {
    const Seconds from(toggles[i]);
    const Seconds to = i + 1 < toggles.size() ? std::min(Seconds(toggles[i + 1]), held) : held;
    if (to <= from) continue;
    for (const auto& [type, gpus] : gpus_by_type) {
      charges.push_back(
          {job.spec().account(), user_name(job.spec().owner()), type, gpus, acquired + from, acquired + to});
    }
  }
  return charges;
}

}  // namespace gpurota::leader
