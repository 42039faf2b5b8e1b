#include "scheduler/replay/assumptions.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "base/text.h"
#include "scheduler/policy/types.h"

namespace gpurota::replay {
namespace {

using A = Assumptions;

constexpr int kHosts = 10000;
constexpr int kHour = 3600;
constexpr int kDay = 24 * kHour;

constexpr Assumption kAll[] = {
    {"hosts", &A::hosts, 1, kHosts, "hosts in the cluster"},
    {"gpus", &A::gpus, 1, policy::kMaxHostGpus, "GPUs of each host"},
    {"domain", &A::domain, 1, kHosts, "hosts in a domain; a replica lies within one"},
    {"spares", &A::spares, 0, kHosts, "spare hosts in each domain"},
    {"replica", &A::replica, 0, kHosts, "hosts of a replica; 0 is all of a domain but its spares"},
    {"replicas", &A::replicas, 1, kHosts, "replicas of a training job"},
    {"window", &A::window, 60, static_cast<int>(policy::kLongestWindow.count()),
     "a replica's protected window"},
    {"checkpoint", &A::checkpoint, 1, 365 * kDay,
     "between checkpoints; a replica that fails goes back to its last"},
    {"detection", &A::detection, 0, kDay, "from a fault until it is known"},
    {"restart", &A::restart, 0, kDay, "from getting GPUs until a replica works"},
    {"stall", &A::stall, 0, kDay, "how long a job's other replicas stand still when one fails"},
    {"save", &A::save, 0, kHour, "how long a replica that is preempted takes to save itself"},
    {"repair", &A::repair, 0, 10000, "how long a fault lasts, in percent of what the file says"},
    {"burn-in", &A::burn_in, 0, 30 * kDay, "added to each repair"},
    {"filler", &A::filler, 0, kHosts, "unallocated one-host jobs that are there at any time"},
    {"filler-run", &A::filler_run, kHour, 365 * kDay, "how long each of them runs"},
    {"filler-grace", &A::filler_grace, 0, kHour, "how long one takes to give way; on a spare it is killed"},
    {"seed", &A::seed, 0, std::numeric_limits<int>::max(), "scatters the file's hosts over the domains"}};

Result<> set(int& field, const Assumption& assumption, std::string_view text) {
  const auto number = parse_number<int>(text);
  if (!number || *number < assumption.least || *number > assumption.most)
    return fail("'{}' is not a whole number from {} to {}", text, assumption.least, assumption.most);
  field = *number;
  return {};
}

Result<> set(Seconds& field, const Assumption& assumption, std::string_view text) {
  const Seconds least(assumption.least);
  const Seconds most(assumption.most);
  const Seconds length = TRY(parse_duration(text));
  if (length < least || length > most)
    return fail("it must be from {} to {}", format_duration(least), format_duration(most));
  field = length;
  return {};
}

}  // namespace

std::string Assumption::text_in(const Assumptions& assumptions) const {
  if (const auto* number = std::get_if<int A::*>(&field)) return std::to_string(assumptions.**number);
  return format_duration(assumptions.*std::get<Seconds A::*>(field));
}

std::span<const Assumption> all_assumptions() { return kAll; }

Result<> assume(Assumptions& assumptions, std::string_view setting) {
  const size_t equals = setting.find('=');
  std::string name = lower_case(trim(setting.substr(0, equals)));
  std::replace(name.begin(), name.end(), '_', '-');
  std::vector<std::string_view> names;
  for (const Assumption& assumption : kAll) {
    names.push_back(assumption.name);
    if (assumption.name != name || equals == std::string_view::npos) continue;
    const std::string_view value = trim(setting.substr(equals + 1));
    const Result<> done =
        std::visit([&](auto field) { return set(assumptions.*field, assumption, value); }, assumption.field);
    if (!done) return done.error().within(name);
    return {};
  }
  return fail("'{}' is not NAME=VALUE with one of the names {}", setting, join(names, ", "));
}

Result<> check_assumptions(const Assumptions& a, int faulty_hosts) {
  if (faulty_hosts > a.hosts) {
    return fail("the file names {} hosts, but the cluster has {}; add --assume hosts={} or more",
                faulty_hosts, a.hosts, faulty_hosts);
  }
  if (a.domain > a.hosts) return fail("domain={} is more than hosts={}", a.domain, a.hosts);
  if (a.spares + std::max(a.replica, 1) > a.domain)
    return fail("domain={} has no room for a replica beside spares={}", a.domain, a.spares);
  return {};
}

}  // namespace gpurota::replay
