#include "scheduler/leader/admission/fit.h"

#include <algorithm>
#include <utility>

#include "base/ranges.h"
#include "base/spelling.h"
#include "base/text.h"
#include "proto/labels.h"
#include "scheduler/leader/hosts/roster.h"
#include "scheduler/leader/jobs/destinations.h"
#include "scheduler/leader/planning/policy_terms.h"

namespace gpurota::leader {
namespace {

using proto::JobSpec;
using Hosts = std::vector<const proto::HostInfo*>;

constexpr size_t kMostNamesListed = 8;

/// The hosts that the job may use, whatever its size.
Result<Hosts> permitted_hosts(const State& state, const JobSpec& spec) {
  Hosts hosts;
  for (const auto& [name, host] : state.hosts) {
    if (spec.host().empty() || spec.host() == name) hosts.push_back(&host.info);
  }
  if (hosts.empty()) return no_such_host(state, spec.host());
  std::erase_if(hosts, [](const auto* host) { return host->observing(); });
  if (hosts.empty()) {
    return fail("{} only observes, and takes no jobs; an operator can change the mode of {} agent",
                spec.host().empty() ? "every host" : spec.host(), spec.host().empty() ? "an" : "its");
  }
  const proto::HostInfo& first = *hosts.front();
  std::erase_if(hosts, [&](const auto* host) { return !runs_jobs_of(*host, spec.owner().uid()); });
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
         runs_jobs_of(host, spec.owner().uid()) && host.cpus() >= spec.cpus() &&
         host.memory_bytes() >= spec.memory_bytes() && matching_gpus(host, spec) >= spec.gpus() &&
         most_gpu_memory(host, spec).count >= spec.gpu_memory_bytes();
}

}  // namespace

std::string some_of(std::vector<std::string> names) {
  if (names.size() > kMostNamesListed) {
    names.resize(kMostNamesListed);
    names.emplace_back("...");
  }
  return join(names, ", ");
}

Result<> check_adoption(const State& state, const JobSpec& spec) {
  const auto host = state.hosts.find(spec.host());
  if (host == state.hosts.end()) return fail("an adopted process must name its host");
  const auto& named = spec.adoption().gpus();
  const auto& gpus = host->second.info.gpus();
  const auto known = std::count_if(gpus.begin(), gpus.end(),
                                   [&](const proto::Gpu& gpu) { return contains(named, gpu.uuid()); });
  if (named.empty() || (known == named.size() && std::cmp_equal(known, spec.gpus()))) return {};
  return fail("the process must name {} different GPUs of {}, or none", spec.gpus(), spec.host());
}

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

}  // namespace gpurota::leader
