#include "scheduler/leader/admission/spec_rules.h"

#include <algorithm>
#include <cmath>
#include <csignal>

#include "scheduler/policy/types.h"

namespace gpurota::leader {
namespace {

using proto::JobSpec;

constexpr Seconds kDebugWindow{15 * 60};
constexpr uint32_t kMostDebugGpus = 2;
constexpr Seconds kLongestGrace{3600};
/// It is matched against every GPU.
constexpr size_t kLongestGpuType = 128;
constexpr Bytes kLargestSpec = mebibytes(4);

Result<> check_values(const JobSpec& spec) {
  for (const double value :
       {spec.cpus(), spec.min_runtime_s(), spec.time_limit_s(), spec.grace_s(), spec.deadline()}) {
    if (!std::isfinite(value) || value < 0) return fail("{} is not a possible amount or time", value);
  }
  if (!proto::JobClass_IsValid(spec.job_class()) || !proto::OnPreempt_IsValid(spec.on_preempt())) {
    return fail("the leader does not know this --class or --on-preempt; upgrade it");
  }
  if (spec.gpus() == 0) return fail("a job needs at least one GPU; run work that needs none directly");
  if (spec.has_cpus() && spec.cpus() == 0) return fail("-c must be above 0; leave it out for the default");
  if (spec.has_memory_bytes() && spec.memory_bytes() == 0) {
    return fail("--mem must be above 0; leave it out for the default");
  }
  if (spec.signal() < 1 || spec.signal() >= NSIG) return fail("there is no signal {}", spec.signal());
  if (Seconds(spec.grace_s()) > kLongestGrace) {
    return fail("--grace is at most {}, since another job waits meanwhile", format_duration(kLongestGrace));
  }
  if (Seconds(spec.min_runtime_s()) > policy::kLongestWindow) {
    return fail("--min-runtime is at most {}; a job runs on after it until another has a better claim",
                format_duration(policy::kLongestWindow));
  }
  if (spec.job_class() != proto::CLASS_DEBUG) return {};
  if (spec.gpus() > kMostDebugGpus) {
    return fail("a debug job takes at most {} GPUs; use --class batch for {}", kMostDebugGpus, spec.gpus());
  }
  if (Seconds(spec.min_runtime_s()) > kDebugWindow) {
    return fail("a debug job's --min-runtime is at most {}; use --class batch for more",
                format_duration(kDebugWindow));
  }
  return {};
}

Result<> check_sharing(const JobSpec& spec) {
  const char* weight = spec.has_adoption() ? "GPUROTA_WEIGHT" : "--weight";
  if (!spec.share_gpu()) {
    if (!spec.has_weight()) return {};
    return fail("{} is for a job that shares its GPUs; add {}, or leave it out", weight,
                spec.has_adoption() ? "GPUROTA_GPU_MEMORY" : "--share-gpu and --gpu-memory SIZE");
  }
  if (spec.weight() < 1 || spec.weight() > 100) {
    return fail("{} is a percent of a GPU, from 1 to 100, not {}", weight, spec.weight());
  }
  if (spec.gpu_memory_bytes() > 0) return {};
  return fail("{} needs --gpu-memory SIZE: the most that the job may have on each GPU that it shares",
              spec.job_class() == proto::CLASS_SERVE ? "--class serve" : "--share-gpu");
}

}  // namespace

Result<> check_command(const JobSpec& spec) {
  if (spec.argv().empty() || spec.argv(0).empty()) return fail("the job has no command; give it after --");
  if (spec.ByteSizeLong() > kLargestSpec.count) {
    return fail("the command and its environment take more than {}", format_size(kLargestSpec));
  }
  const auto has_nul = [](const std::string& text) { return text.find('\0') != std::string::npos; };
  if (std::any_of(spec.argv().begin(), spec.argv().end(), has_nul) ||
      std::any_of(spec.environment().begin(), spec.environment().end(), has_nul) ||
      has_nul(spec.directory()) || has_nul(spec.output()) || has_nul(spec.name())) {
    return fail("the job's command, environment, name and paths cannot hold a NUL byte");
  }
  if (!spec.directory().starts_with('/')) return fail("the job's directory must be an absolute path");
  if (spec.name().size() > kLongestName) return fail("a job's name is at most {} bytes long", kLongestName);
  if (spec.gpu_type().size() > kLongestGpuType)
    return fail("a GPU type is at most {} bytes long", kLongestGpuType);
  if (std::max(spec.account().size(), spec.host().size()) > kLongestName)
    return fail("the name of an account or a host is at most {} bytes long", kLongestName);
  return {};
}

Result<> check_terms(const JobSpec& spec) {
  TRY(check_values(spec));
  return check_sharing(spec);
}

}  // namespace gpurota::leader
