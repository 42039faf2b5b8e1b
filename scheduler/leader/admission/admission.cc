#include "scheduler/leader/admission/admission.h"

#include <algorithm>
#include <cmath>
#include <csignal>
#include <utility>

#include "base/text.h"
#include "proto/arrays.h"
#include "proto/labels.h"
#include "proto/names.h"
#include "scheduler/budgets/names.h"
#include "scheduler/leader/jobs/destinations.h"
#include "scheduler/leader/jobs/idleness.h"
#include "scheduler/leader/planning/planning.h"

namespace gpurota::leader {
namespace {

using proto::JobSpec;
using Hosts = std::vector<const proto::HostInfo*>;

constexpr Seconds kLongestWindow{8 * 3600};
constexpr Seconds kDefaultWindow{15 * 60};
constexpr Seconds kDebugWindow{15 * 60};
constexpr uint32_t kMostDebugGpus = 2;
constexpr uint32_t kDefaultWeight = 50;
constexpr Seconds kLongestGrace{3600};
constexpr size_t kMostLiveJobs = 250000;
constexpr size_t kLongestName = 1024;
/// It is matched against every GPU.
constexpr size_t kLongestGpuType = 128;
constexpr size_t kLongestPath = 4095;
constexpr Bytes kLargestSpec = mebibytes(4);
constexpr size_t kMostNamesListed = 8;

std::string some_of(std::vector<std::string> names) {
  if (names.size() > kMostNamesListed) {
    names.resize(kMostNamesListed);
    names.emplace_back("...");
  }
  return join(names, ", ");
}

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
  if (Seconds(spec.min_runtime_s()) > kLongestWindow) {
    return fail("--min-runtime is at most {}; a job runs on after it until another has a better claim",
                format_duration(kLongestWindow));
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

Result<> check_adoption(const State& state, const JobSpec& spec) {
  const auto host = state.hosts.find(spec.host());
  if (host == state.hosts.end()) return fail("an adopted process must name its host");
  const auto& named = spec.adoption().gpus();
  const auto& gpus = host->second.info.gpus();
  const auto known = std::count_if(gpus.begin(), gpus.end(),
                                   [&](const proto::Gpu& gpu) { return names_gpu(spec, gpu.uuid()); });
  if (named.empty() || (known == named.size() && std::cmp_equal(known, spec.gpus()))) return {};
  return fail("the process must name {} different GPUs of {}, or none", spec.gpus(), spec.host());
}

Result<std::string> choose_account(const Budgets& budgets, const std::string& asked, const Person& person) {
  if (asked.empty()) {
    const auto own = accounts_of(budgets, person);
    if (own.size() == 1) return own.front();
    if (own.empty()) return fail("{} is in no account; ask a manager to add you to the budgets", person.name);
    return fail("{} is in several accounts; choose one with -A: {}", person.name, some_of(own));
  }
  const auto account = find_account(budgets, asked);
  std::vector<std::string> leaves;
  if (!account || !budgets.is_leaf(*account)) {
    for (const auto& [path, budget] : budgets.accounts) {
      if (budgets.is_leaf(path) && (!account || is_below(path, *account))) leaves.push_back(path);
    }
  }
  if (!account)
    return fail("there is no account {}; the nearest is '{}'", in_quotes(asked), nearest(asked, leaves));
  if (!leaves.empty())
    return fail("account '{}' takes no jobs; choose one below it: {}", *account, some_of(leaves));
  if (is_member(budgets, *account, person)) return *account;
  const auto own = accounts_of(budgets, person);
  return fail("{} is not a member of account '{}'; ask its managers{}", person.name, *account,
              own.empty() ? "" : ", or use " + some_of(own));
}

/// The hosts that the job may use, whatever its size.
Result<Hosts> permitted_hosts(const State& state, const JobSpec& spec) {
  Hosts hosts;
  for (const auto& [name, host] : state.hosts) {
    if (spec.host().empty() || spec.host() == name) hosts.push_back(&host.info);
  }
  if (hosts.empty()) {
    std::vector<std::string> names;
    names.reserve(state.hosts.size());
    for (const auto& [name, host] : state.hosts) names.push_back(name);
    return fail("there is no host {}; the nearest is '{}'", in_quotes(spec.host()),
                nearest(spec.host(), names));
  }
  std::erase_if(hosts, [](const auto* host) { return host->observing(); });
  if (hosts.empty()) {
    return fail("{} only observes, and takes no jobs; an operator can change the mode of {} agent",
                spec.host().empty() ? "every host" : spec.host(), spec.host().empty() ? "an" : "its");
  }
  const proto::HostInfo& first = *hosts.front();
  std::erase_if(hosts, [&](const auto* host) {
    return host->agent_uid() != 0 && host->agent_uid() != spec.owner().uid();
  });
  if (!hosts.empty()) return hosts;
  return fail(
      "the agent of {} runs as uid {}, and so can run only that user's jobs; run it as root for others",
      first.name(), first.agent_uid());
}

uint32_t matching_gpus(const proto::HostInfo& host, const JobSpec& spec) {
  return std::count_if(host.gpus().begin(), host.gpus().end(),
                       [&](const proto::Gpu& gpu) { return is_asked_for(gpu, spec); });
}

/// The most memory that a job could have on each of its GPUs, on a host that has enough of them.
Bytes most_gpu_memory(const proto::HostInfo& host, const JobSpec& spec) {
  std::vector<uint64_t> sizes;
  for (const proto::Gpu& gpu : host.gpus()) {
    if (is_asked_for(gpu, spec)) sizes.push_back(gpu.memory_bytes());
  }
  std::sort(sizes.rbegin(), sizes.rend());
  return {sizes.at(spec.gpus() - 1)};
}

/// Drops the hosts that have less than `needed`. If that would drop all, returns the most that one has.
template <class Amount, class Measure>
std::optional<Amount> narrow(Hosts& hosts, Amount needed, Measure measure) {
  Amount most{};
  for (const auto* host : hosts) most = std::max(most, measure(*host));
  if (most < needed) return most;
  std::erase_if(hosts, [&](const auto* host) { return measure(*host) < needed; });
  return std::nullopt;
}

Error no_such_gpus(const Hosts& hosts, const JobSpec& spec) {
  std::set<std::string> types;
  for (const auto* host : hosts) {
    for (const proto::Gpu& gpu : host->gpus()) types.insert(gpu.type());
  }
  const std::string place = spec.host().empty() ? "the cluster" : spec.host();
  if (types.empty()) return fail("{} has no GPUs; `gpurota doctor` says why", place);
  return fail("{} has no GPU of type {}; it has {}", place, in_quotes(spec.gpu_type()),
              some_of({types.begin(), types.end()}));
}

/// For a job that is larger than any host.
Result<> check_gang(const State& state, const Job& job, const Hosts& hosts, uint32_t most) {
  const JobSpec& spec = job.spec();
  const std::string too_large =
      fmt::format("the job asks for {} GPUs, but {} {}{}", spec.gpus(),
                  spec.host().empty() ? "no host has more than" : spec.host() + " has", most,
                  spec.gpu_type().empty() ? "" : " of that type");
  if (!spec.host().empty()) return fail("{}; without -w it may span hosts", too_large);
  uint64_t all = 0;
  for (const auto* host : hosts) all += matching_gpus(*host, spec);
  if (all < spec.gpus())
    return fail("{}{}", too_large, all > most ? fmt::format(", and all together have {}", all) : "");
  for (const auto* host : hosts) all -= can_join_gangs(*host) ? 0 : matching_gpus(*host, spec);
  if (all < spec.gpus())
    return fail("{}, and too few agents are new enough to span hosts; upgrade them", too_large);
  const char* kind = spec.share_gpu()                                                      ? "shares its GPUs"
                     : spec.has_terminal() || spec.job_class() == proto::CLASS_INTERACTIVE ? "is interactive"
                     : spec.checkpoint_every_s() > 0 ? "has --checkpoint-every"
                                                     : nullptr;
  if (kind != nullptr) return fail("{}, and a job that {} cannot span hosts", too_large, kind);
  policy::JobSpec anywhere = policy_spec(state, job);
  anywhere.same.clear();
  if (const auto why = state.policy->impossible(anywhere)) return fail("the job cannot run: {}", *why);
  return {};
}

bool could_take(const proto::HostInfo& host, const JobSpec& spec) {
  return (spec.host().empty() || spec.host() == host.name()) && !host.observing() &&
         (host.agent_uid() == 0 || host.agent_uid() == spec.owner().uid()) && host.cpus() >= spec.cpus() &&
         host.memory_bytes() >= spec.memory_bytes() && matching_gpus(host, spec) >= spec.gpus() &&
         most_gpu_memory(host, spec).count >= spec.gpu_memory_bytes();
}

/// Also finds out whether the job is a gang.
Result<> check_fit(const State& state, Job& job) {
  const JobSpec& spec = job.spec();
  // One host is enough for a yes. Only a gang or a refusal needs a look at every GPU.
  const auto takes_it = [&](const auto& host) { return could_take(host.second.info, spec); };
  if (std::any_of(state.hosts.begin(), state.hosts.end(), takes_it)) return {};
  Hosts hosts = TRY(permitted_hosts(state, spec));
  const auto gpus = [&](const proto::HostInfo& host) { return matching_gpus(host, spec); };
  if (const auto most = narrow(hosts, spec.gpus(), gpus)) {
    if (*most == 0) return no_such_gpus(hosts, spec);
    job.set_gang(true);
    return check_gang(state, job, hosts, *most);
  }
  const Bytes gpu_memory{spec.gpu_memory_bytes()};
  if (const auto most =
          narrow(hosts, gpu_memory, [&](const auto& host) { return most_gpu_memory(host, spec); })) {
    return fail("the job asks for {} of GPU memory, but the GPUs that it could use have at most {} each",
                format_size(gpu_memory), format_size(*most));
  }
  const std::string limit =
      spec.host().empty() ? "no host with its GPUs has more than" : spec.host() + " has";
  if (const auto most = narrow(hosts, spec.cpus(), [](const auto& host) { return host.cpus(); })) {
    return fail("the job asks for {} CPUs, but {} {}", spec.cpus(), limit, *most);
  }
  const Bytes memory{spec.memory_bytes()};
  if (const auto most = narrow(hosts, memory, [](const auto& host) { return Bytes{host.memory_bytes()}; })) {
    return fail("the job asks for {} of memory, but {} {}", format_size(memory), limit, format_size(*most));
  }
  return {};
}

Result<> check_same(const State& state, const Job& job) {
  const std::string& same = job.spec().same();
  if (same.empty()) return {};
  std::set<std::string> names;
  for (const auto& [name, host] : state.hosts) {
    for (const proto::Label& label : host.info.labels()) names.insert(label.name());
  }
  if (!names.contains(same)) {
    return fail("--same: no host has a label named {}; {}", in_quotes(same.substr(0, proto::kLongestLabel)),
                names.empty() ? "an operator can give agents --label NAME=VALUE"
                              : "there are " + some_of({names.begin(), names.end()}));
  }
  if (const auto why = state.policy->impossible(policy_spec(state, job)))
    return fail("the job cannot run with --same {}: {}", same, *why);
  return {};
}

/// Whether they exist is for `look_up_dependencies` to say.
Result<> admit_after(JobSpec& spec) {
  auto& after = *spec.mutable_after();
  if (after.size() > proto::kMostDependencies)
    return fail("--after names at most {} jobs; an array counts as one", proto::kMostDependencies);
  std::sort(after.begin(), after.end());
  after.erase(std::unique(after.begin(), after.end()), after.end());
  return {};
}

void fill_defaults(JobSpec& spec) {
  if (spec.name().empty()) spec.set_name(std::string(base_name(spec.argv(0)).substr(0, kLongestName)));
  if (!spec.has_gpus()) spec.set_gpus(1);
  if (!spec.has_signal()) spec.set_signal(SIGTERM);
  if (spec.job_class() == proto::CLASS_SERVE) spec.set_share_gpu(true);
  if (spec.share_gpu() && !spec.has_weight()) spec.set_weight(kDefaultWeight);
  if (!spec.has_min_runtime_s()) {
    spec.set_min_runtime_s(spec.job_class() == proto::CLASS_BATCH ? 0 : kDefaultWindow.count());
  }
  if (!spec.has_grace_s()) {
    spec.set_grace_s((spec.min_runtime_s() > 0 ? proto::kDefaultGrace : proto::kUnallocatedGrace).count());
  }
}

}  // namespace

Result<> check_room(const State& state, size_t jobs) {
  if (state.jobs.size() + jobs <= kMostLiveJobs) return {};
  return fail("the queue is full, at {} jobs; submit again when some have ended", kMostLiveJobs);
}

Result<std::string> output_path(const JobSpec& spec, JobId id, const std::string& asked, uint32_t rank) {
  const std::string pattern = asked.empty() ? "gpurota-%j.out" : asked;
  std::string name = spec.name();
  std::replace(name.begin(), name.end(), '/', '_');
  std::map<char, std::string> fields{{'j', std::to_string(id)},
                                     {'x', name},
                                     {'u', user_name(spec.owner())},
                                     {'n', std::to_string(rank)},
                                     {'%', "%"}};
  if (spec.has_array()) {
    fields['A'] = std::to_string(spec.array().job());
    fields['a'] = std::to_string(spec.array().index());
  }
  std::string path;
  if (!pattern.starts_with('/')) path = spec.directory() + (spec.directory().ends_with('/') ? "" : "/");
  for (size_t i = 0; i < pattern.size() && path.size() <= kLongestPath; ++i) {
    if (pattern[i] == '%' && fields.contains(pattern[i + 1])) {
      path += fields.at(pattern[++i]);
    } else {
      path += pattern[i];
    }
  }
  if (path.size() > kLongestPath) return fail("the log's path is longer than {} bytes", kLongestPath);
  return path;
}

std::string log_of(const Job& job, uint32_t rank) {
  if (job.output_pattern().empty()) return job.spec().output();
  return output_path(job.spec(), job.id(), job.output_pattern(), rank).value_or(job.spec().output());
}

Result<> check_spec(const JobSpec& spec) {
  TRY(check_command(spec));
  TRY(check_values(spec));
  return check_sharing(spec);
}

Person person_of(const proto::User& user) {
  return {user_name(user), {user.group_names().begin(), user.group_names().end()}};
}

Result<Admitted> admit(const State& state, const proto::User& caller, const JobSpec& asked) {
  TRY(check_room(state, 1));
  TRY(check_command(asked));
  Admitted admitted;
  Job& job = admitted.job;
  job.set_id(state.last_job_id + 1);
  job.set_state(proto::STATE_PENDING);
  job.set_submitted(state.wall);
  job.set_submitted_at(state.now.count());

  JobSpec& spec = *job.mutable_spec() = asked;
  *spec.mutable_owner() = caller;
  spec.clear_replica();
  spec.clear_array();
  TRY(admit_after(spec));
  TRY(admit_interaction(spec));
  fill_defaults(spec);
  TRY(check_values(spec));
  TRY(check_sharing(spec));
  if (spec.has_adoption()) TRY(check_adoption(state, spec));
  spec.set_account(TRY(choose_account(state.budgets, asked.account(), person_of(caller))));
  TRY(check_fit(state, job));
  TRY(check_same(state, job));
  if (job.gang()) {
    if (spec.output().find("%n") != std::string::npos) job.set_output_pattern(spec.output());
    if (spec.on_preempt() == proto::ON_PREEMPT_SUSPEND) spec.set_on_preempt(proto::ON_PREEMPT_REQUEUE);
    admitted.notes.push_back(fmt::format(
        "job {} spans hosts: the command runs once on each, and it cannot be suspended{}", job.id(),
        spec.on_preempt() == proto::ON_PREEMPT_CANCEL
            ? ""
            : ", so when preempted it gets its --signal and later restarts from its own checkpoints"));
  }
  spec.set_output(spec.has_adoption() ? "/dev/null" : TRY(output_path(spec, job.id(), spec.output(), 0)));

  if (spec.min_runtime_s() == 0 && Seconds(spec.grace_s()) > proto::kUnallocatedGrace) {
    spec.set_grace_s(proto::kUnallocatedGrace.count());
    admitted.notes.push_back(fmt::format("an unallocated job's grace period is cut to {}",
                                         format_duration(proto::kUnallocatedGrace)));
  }
  return admitted;
}

}  // namespace gpurota::leader
