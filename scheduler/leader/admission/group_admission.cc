#include "scheduler/leader/admission/group_admission.h"

#include <algorithm>
#include <cctype>
#include <set>
#include <tuple>

#include "base/spelling.h"
#include "base/text.h"
#include "proto/replicas.h"
#include "scheduler/leader/admission/admission.h"
#include "scheduler/leader/admission/spec_rules.h"
#include "scheduler/leader/planning/policy_terms.h"

namespace gpurota::leader {
namespace {

using Group = proto::SubmitGroups::Group;

constexpr size_t kLongestGroupName = 63;
/// Each replica has its own copy: in the ledger, and without the environment in every view of the whole.
constexpr Bytes kLargestSpecs = mebibytes(32);
constexpr Bytes kLargestShownSpecs = mebibytes(2);

bool is_group_name(const std::string& name) {
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-';
  };
  return !name.empty() && name.size() <= kLongestGroupName &&
         std::isalpha(static_cast<unsigned char>(name[0])) != 0 &&
         std::all_of(name.begin(), name.end(), is_allowed);
}

Result<> check_group(const Group& group, std::set<std::string>& names) {
  if (!is_group_name(group.name())) {
    return fail("a group's name is a letter and then letters, digits, - and _, at most {} in all",
                kLongestGroupName);
  }
  // It becomes part of a variable's name.
  std::string plain = lower_case(group.name());
  std::replace(plain.begin(), plain.end(), '-', '_');
  if (!names.insert(plain).second) return fail("another group has that name, or one too like it");
  if (group.replicas() == 0) return fail("it needs at least one replica");
  const proto::JobSpec& spec = group.spec();
  if (spec.has_adoption()) return fail("only an agent can adopt a process");
  if (spec.has_terminal() ||
      (spec.job_class() != proto::CLASS_BATCH && spec.job_class() != proto::CLASS_SERVE))
    return fail("a group's class is batch or serve, and it has no terminal; submit such a job by itself");
  return {};
}

Result<> check_request(const proto::SubmitGroups& asked) {
  if (asked.groups().empty()) return fail("the job has no groups");
  if (asked.name().size() > kLongestName || asked.name().find('\0') != std::string::npos)
    return fail("a job's name is at most {} bytes long, and has no NUL byte", kLongestName);
  std::set<std::string> names;
  uint64_t replicas = 0;
  uint64_t bytes = 0;
  for (const Group& group : asked.groups()) {
    if (const auto valid = check_group(group, names); !valid)
      return valid.error().within("group " + in_quotes(group.name()));
    replicas += group.replicas();
    bytes += group.spec().ByteSizeLong() * group.replicas();
  }
  if (replicas > proto::kMostReplicas)
    return fail("the job has {} replicas, and the limit is {}", replicas, proto::kMostReplicas);
  if (bytes > kLargestSpecs.count)
    return fail("the replicas' commands and environments take more than {}", format_size(kLargestSpecs));
  return {};
}

/// Fills in what is particular to a replica, and leaves the rest to `admit`.
std::string log_pattern(const std::string& asked, const proto::Replica& replica) {
  const std::string pattern = asked.empty() ? "gpurota-%j.%g.%r.out" : asked;
  std::string filled;
  for (size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] != '%' || i + 1 == pattern.size()) {
      filled += pattern[i];
      continue;
    }
    const char field = pattern[++i];
    filled += field == 'j'   ? std::to_string(replica.job())
              : field == 'g' ? replica.group()
              : field == 'r' ? std::to_string(replica.index())
                             : std::string{'%', field};
  }
  return filled;
}

Result<> add_group(const State& state, const proto::User& caller, const Group& group, AdmittedGroups& all) {
  proto::Replica replica;
  replica.set_job(all.jobs.front().id());
  replica.set_group(group.name());
  replica.set_count(group.replicas());
  proto::JobSpec spec = group.spec();
  spec.set_name(all.jobs.front().spec().name());
  for (uint32_t index = 0; index < group.replicas(); ++index) {
    replica.set_index(index);
    spec.set_output(log_pattern(group.spec().output(), replica));
    Admitted admitted = TRY(admit(state, caller, spec));
    admitted.job.set_id(all.jobs.back().id() + 1);
    *admitted.job.mutable_spec()->mutable_replica() = replica;
    all.jobs.push_back(std::move(admitted.job));
    all.jobs.front().add_replicas()->set_group(group.name());
    if (index > 0) continue;
    for (const std::string& note : admitted.notes)
      all.notes.push_back(fmt::format("group {}: {}", in_quotes(group.name()), note));
  }
  return {};
}

/// The whole has one place in the queue, so its replicas must agree in all that decides that place.
Result<> describe_whole(std::vector<Job>& jobs) {
  const proto::JobSpec& first = jobs.at(1).spec();
  const auto terms = [](const proto::JobSpec& spec) {
    return std::tuple(spec.account(), spec.min_runtime_s(), spec.priority(), spec.same());
  };
  proto::JobSpec& whole = *jobs.front().mutable_spec();
  size_t bytes = 0;
  for (auto job = jobs.begin() + 1; job != jobs.end(); ++job) {
    const proto::JobSpec& spec = job->spec();
    if (terms(spec) != terms(first) || !std::ranges::equal(spec.after(), first.after())) {
      return fail(
          "group {}: its account, min_runtime, priority, after and same must be those of group {}; set them "
          "at the "
          "top of the file",
          in_quotes(spec.replica().group()), in_quotes(first.replica().group()));
    }
    whole.set_gpus(whole.gpus() + spec.gpus());
    bytes += spec.ByteSizeLong();
    for (const std::string& entry : spec.environment()) bytes -= entry.size();
  }
  if (bytes > kLargestShownSpecs.count)
    return fail("the replicas' commands take more than {}; put them in a script",
                format_size(kLargestShownSpecs));
  *whole.mutable_owner() = first.owner();
  whole.set_directory(first.directory());
  whole.set_account(first.account());
  whole.set_min_runtime_s(first.min_runtime_s());
  whole.set_priority(first.priority());
  whole.set_deadline(first.deadline());
  whole.set_same(first.same());
  *whole.mutable_after() = first.after();
  return {};
}

Result<> check_joint_fit(const State& state, const std::vector<Job>& jobs) {
  policy::JobSpec whole = policy_spec(state, jobs.front());
  whole.gpus = static_cast<int>(jobs.front().spec().gpus());
  std::vector<policy::JobSpec> parts;
  for (auto job = jobs.begin() + 1; job != jobs.end(); ++job) {
    parts.push_back(policy_spec(state, *job));
    whole.parts.push_back(job->id());
  }
  if (const auto why = state.policy->impossible(whole, parts)) return fail("the job cannot run: {}", *why);
  return {};
}

}  // namespace

Result<AdmittedGroups> admit_groups(const State& state, const proto::User& caller,
                                    const proto::SubmitGroups& asked) {
  TRY(check_request(asked));
  AdmittedGroups all;
  Job& whole = all.jobs.emplace_back(new_job(state, state.last_job_id + 1));
  whole.mutable_spec()->set_name(asked.name().empty() ? asked.groups(0).name() : asked.name());
  for (const Group& group : asked.groups()) {
    if (const auto added = add_group(state, caller, group, all); !added)
      return added.error().within("group " + in_quotes(group.name()));
  }
  TRY(check_room(state, all.jobs.size()));
  TRY(describe_whole(all.jobs));
  TRY(check_joint_fit(state, all.jobs));
  return all;
}

}  // namespace gpurota::leader
