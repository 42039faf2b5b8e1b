#include "scheduler/leader/jobs/gangs.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "proto/names.h"
#include "scheduler/leader/admission/log_paths.h"
#include "scheduler/leader/hosts/closures.h"
#include "scheduler/leader/jobs/goals.h"
#include "scheduler/leader/jobs/stints.h"
#include "scheduler/leader/planning/spares.h"

namespace gpurota::leader {
namespace {

using proto::Member;
using proto::Stint;

/// Below the ports that the kernel hands out, and below PyTorch's default.
constexpr uint32_t kFirstPort = 20000;
constexpr uint32_t kPorts = 9000;

template <class Test>
const Member* find_member(const Job& job, Test test) {
  const auto found = std::find_if(job.members().begin(), job.members().end(), test);
  return found == job.members().end() ? nullptr : &*found;
}

Member& own_member(Job& job, const Host& host) {
  return *job.mutable_members(static_cast<int>(member_on(job, host)->rank()));
}

/// Null until it has begun.
const Stint* stint_of(const Job& job, const Member& member) {
  for (const Stint& stint : member.report().stints()) {
    if (stint.incarnation() == job.assignment().incarnation()) return &stint;
  }
  return nullptr;
}

bool has_let_go(const Job& job, const Member& member) {
  const proto::JobReport& report = member.report();
  return !report.holds_gpus() &&
         (proto::has_ended(report.state()) || report.incarnation() >= job.assignment().incarnation());
}

bool is_gone(const Job& job, const Member& member) {
  return member.lost() || (has_let_go(job, member) && !is_suspended(member.report().state()));
}

bool is_settled(const Member& member) { return member.report().settled_revision() >= member.revision(); }

/// The time makes it unlikely that two clusters on one machine choose alike.
uint32_t free_port(const State& state, const Job& job) {
  std::set<uint32_t> taken;
  for (const auto& [name, host] : state.hosts) {
    for (const JobId id : host.jobs) taken.insert(state.jobs.at(id).assignment().rank().port());
  }
  const auto first = static_cast<uint32_t>(std::fmod(state.wall * 1000, kPorts)) + job.id() % kPorts;
  for (uint32_t step = 0; step < kPorts; ++step) {
    const uint32_t port = kFirstPort + (first + step) % kPorts;
    if (!taken.contains(port)) return port;
  }
  return kFirstPort + first % kPorts;
}

void send(State& state, const Job& job, const Member& member) {
  const ConnectionId connection = state.hosts.at(member.host()).connection;
  if (connection == 0) return;
  proto::Assignment assignment = whole_assignment(state, job, member.goal());
  assignment.set_revision(member.revision());
  assignment.set_reason(member.reason());
  *assignment.mutable_gpus() = member.gpus();
  assignment.mutable_rank()->set_rank(member.rank());
  // A rank that hears late must not count what its peers have done meanwhile.
  assignment.set_starts(job.assignment().starts());
  assignment.set_ran_s(job.assignment().ran_s());
  if (assignment.has_spec()) {
    proto::JobSpec& spec = *assignment.mutable_spec();
    const double part = static_cast<double>(member.gpus_size()) / spec.gpus();
    if (spec.has_cpus()) spec.set_cpus(spec.cpus() * part);
    if (spec.has_memory_bytes())
      spec.set_memory_bytes(static_cast<uint64_t>(static_cast<double>(spec.memory_bytes()) * part));
    spec.set_gpus(member.gpus_size());
    spec.set_output(log_of(job, member.rank()));
  }
  *state.message_to(connection).mutable_assignment() = std::move(assignment);
}

void order(State& state, const Job& job, Member& member, proto::Goal goal, const std::string& reason) {
  member.set_revision(job.assignment().revision());
  member.set_goal(goal);
  member.set_reason(reason);
  send(state, job, member);
}

std::string what_happened(const Member& member) {
  const proto::JobReport& report = member.report();
  if (member.lost()) return report.reason();
  return fmt::format("rank {} on {}: {}", member.rank(), member.host(),
                     report.has_refusal() ? report.refusal().message() : report.reason());
}

/// Without that member the others can neither go on nor save anything, so their windows protect nothing.
void stop_the_rest(State& state, Job& job) {
  const Member* first = find_member(job, [&](const Member& member) {
    return member.lost() || (has_let_go(job, member) && member.report().state() != proto::STATE_COMPLETED);
  });
  if (first == nullptr) return;
  if (job.holding().broken().empty()) job.mutable_holding()->set_broken(what_happened(*first));
  const bool hurries = !job.holding().hurried() && find_member(job, [&](const Member& member) {
                                                     return is_to_be_replaced(state, job, member);
                                                   }) != nullptr;
  if (hurries) job.mutable_holding()->set_hurried(true);
  for (Member& member : *job.mutable_members()) {
    const bool in_grace =
        !is_settled(member) && (member.goal() == proto::GOAL_YIELD || member.goal() == proto::GOAL_EVACUATE);
    if (is_gone(job, member) || (!hurries && (in_grace || member.goal() == proto::GOAL_CANCEL))) continue;
    job.mutable_assignment()->set_revision(job.assignment().revision() + 1);
    order(state, job, member, proto::GOAL_CANCEL, job.holding().broken());
  }
}

struct Ending {
  proto::JobState state = proto::STATE_PENDING;
  proto::EndedBy rung = proto::ENDED_BY_FAULT;
  std::string reason;
  std::optional<int> exit_code;
};

/// Members fail when a peer goes, and may say so before it does. So a failure counts only if no member was
/// taken away.
Ending ending_of(const Job& job) {
  const auto in_state = [&](proto::JobState state, bool untold = false) {
    return find_member(job, [&](const Member& member) {
      return !member.lost() && member.report().state() == state &&
             !(untold && member.goal() == proto::GOAL_CANCEL);
    });
  };
  const auto rung_of = [&](const Member& member) {
    const Stint* stint = stint_of(job, member);
    return stint != nullptr ? stint->ended_by() : proto::ENDED_BY_NOTHING;
  };
  if (!find_member(job, [](const Member& m) { return m.report().state() != proto::STATE_COMPLETED; }))
    return {proto::STATE_COMPLETED, proto::ENDED_BY_EXIT, "every rank exited with code 0", 0};
  if (job.cancelled()) return {proto::STATE_CANCELLED, proto::ENDED_BY_CANCEL, job.asked_reason()};
  if (const Member* member = in_state(proto::STATE_TIMEOUT))
    return {proto::STATE_TIMEOUT, proto::ENDED_BY_TIMEOUT, member->report().reason()};
  if (const Member* member = in_state(proto::STATE_CANCELLED, true))
    return {proto::STATE_CANCELLED, proto::ENDED_BY_CANCEL, member->report().reason()};

  const Member* faulted = find_member(job, [&](const Member& member) {
    if (member.lost()) return true;
    if (member.report().state() == proto::STATE_FAILED) return false;
    const bool never_started = member.goal() == proto::GOAL_RUN && stint_of(job, member) == nullptr;
    return never_started || rung_of(member) == proto::ENDED_BY_FAULT;
  });
  if (faulted != nullptr) {
    if (job.spec().on_preempt() == proto::ON_PREEMPT_CANCEL && stint_of(job, *faulted) != nullptr)
      return {proto::STATE_FAILED, proto::ENDED_BY_FAULT, what_happened(*faulted)};
    return {.reason = what_happened(*faulted)};
  }
  const Member* left = find_member(job, [&](const Member& member) {
    return member.report().state() == proto::STATE_PENDING || is_switch(rung_of(member));
  });
  if (left != nullptr) {
    const Stint* stint = stint_of(job, *left);
    return {proto::STATE_PENDING, proto::ENDED_BY_REQUEUE,
            stint != nullptr ? stint->reason() : left->reason()};
  }
  const Member* failed = in_state(proto::STATE_FAILED, true);
  if (failed == nullptr) return {.reason = job.holding().broken()};
  Ending ending{proto::STATE_FAILED, rung_of(*failed), what_happened(*failed)};
  if (ending.rung == proto::ENDED_BY_NOTHING) ending.rung = proto::ENDED_BY_FAULT;
  if (failed->report().has_exit_code()) ending.exit_code = failed->report().exit_code();
  return ending;
}

/// Its lengths are the longest that any member measured, so hosts' clocks need not agree for a right charge.
std::optional<Stint> joint_stint(const Job& job, const std::optional<Ending>& ending) {
  std::optional<Stint> joint;
  for (const Member& member : job.members()) {
    const Stint* own = stint_of(job, member);
    if (own == nullptr && !ending) return std::nullopt;
    if (own == nullptr) continue;
    if (!joint) joint = *own;
    const double last_seen = own->acquired() + duration(own->held_s()).count();
    joint->set_acquired(std::min(joint->acquired(), own->acquired()));
    joint->set_began(std::max(joint->began(), own->began()));
    joint->set_stopped(
        std::max({joint->stopped(), joint->began(), own->stopped() != 0 ? own->stopped() : last_seen}));
    joint->set_released(std::max({joint->released(), own->released(), joint->stopped()}));
    joint->set_held_s(std::max(joint->held_s(), own->held_s()));
    joint->set_ran_s(std::max(joint->ran_s(), own->ran_s()));
    joint->set_sliced_s(std::max(joint->sliced_s(), own->sliced_s()));
    joint->set_window_cut_s(std::max(joint->window_cut_s(), own->window_cut_s()));
  }
  if (!joint) return std::nullopt;
  joint->set_host(job.host());
  *joint->mutable_gpus() = job.assignment().gpus();
  for (const Member& member : job.members()) {
    proto::HostGpus& part = *joint->add_members();
    part.set_host(member.host());
    *part.mutable_gpus() = member.gpus();
  }
  joint->set_ended_by(ending ? ending->rung : proto::ENDED_BY_NOTHING);
  joint->set_reason(ending ? ending->reason : "");
  if (ending) return joint;
  joint->clear_stopped();
  joint->clear_released();
  return joint;
}

}  // namespace

policy::Placement in_rank_order(const State& state, policy::Placement placement) {
  std::stable_partition(placement.begin(), placement.end(), [&](const policy::HostGpus& place) {
    const std::string& address = state.hosts.at(place.host).info.address();
    return !address.starts_with("127.") && address != "::1";
  });
  return placement;
}

void form_gang(State& state, Job& job, const policy::Placement& placement) {
  job.clear_members();
  for (const policy::HostGpus& place : placement) {
    const Host& host = state.hosts.at(place.host);
    Member& member = *job.add_members();
    member.set_rank(job.members_size() - 1);
    member.set_host(place.host);
    member.set_gpu_type(host.gpus.at(place.gpus.front()).type);
    for (const int position : place.gpus) member.add_gpus(host.uuids.at(position));
  }
  job.mutable_assignment()->set_starts(job.starts());
  job.mutable_assignment()->set_ran_s(job.ran_s());
  const uint32_t port = free_port(state, job);
  proto::Rank& rank = *job.mutable_assignment()->mutable_rank();
  rank.set_hosts(placement.size());
  rank.set_address(state.hosts.at(placement.front().host).info.address());
  rank.set_port(port);
}

void assign_members(State& state, Job& job) {
  const proto::Goal goal = job.assignment().goal();
  for (Member& member : *job.mutable_members()) {
    const bool concerned = goal == proto::GOAL_FORGET
                               ? !member.lost()
                               : !is_gone(job, member) && member.goal() != proto::GOAL_CANCEL;
    if (concerned) order(state, job, member, goal, job.assignment().reason());
  }
}

void remind_member(State& state, const Job& job, const Host& host) {
  const Member& member = *member_on(job, host);
  if (!is_gone(job, member) && !is_settled(member)) send(state, job, member);
}

const Member* member_on(const Job& job, const Host& host) {
  return find_member(job, [&](const Member& member) { return member.host() == host.info.name(); });
}

void take_member_report(State& state, Job& job, const Host& host, const proto::JobReport& report) {
  Member& member = own_member(job, host);
  const proto::JobReport& before = member.report();
  if (before.state() != report.state() || before.holds_gpus() != report.holds_gpus() ||
      before.settled_revision() != report.settled_revision() || before.incarnation() != report.incarnation())
    state.touch(job);
  *member.mutable_report() = report;
  if (const Stint* stint = stint_of(job, member); stint != nullptr && !member.has_began_at())
    member.set_began_at((state.now - duration(stint->ran_s())).count());
  stop_the_rest(state, job);
}

void lose_member(State& state, Job& job, const Host& host, const std::string& reason) {
  Member& member = own_member(job, host);
  if (is_gone(job, member)) return;
  if (host.connection != 0) {
    job.mutable_assignment()->set_revision(job.assignment().revision() + 1);
    order(state, job, member, proto::GOAL_DISCARD, reason);
  }
  member.set_lost(true);
  member.set_fenced(is_fenced(host));
  member.mutable_report()->set_reason(reason);
  state.touch(job);
  stop_the_rest(state, job);
}

proto::JobReport gang_report(const Job& job) {
  proto::JobReport joint;
  joint.set_job(job.id());
  joint.set_incarnation(job.assignment().incarnation());
  bool settled = true;
  bool gone = true;
  for (const Member& member : job.members()) {
    const proto::JobReport& report = member.report();
    gone = gone && is_gone(job, member);
    settled = settled && (is_gone(job, member) || is_settled(member));
    joint.set_ran_s(std::max(joint.ran_s(), report.ran_s()));
    joint.set_starts(std::max(joint.starts(), report.starts()));
    const bool counts = member.goal() == proto::GOAL_RUN || job.holding().broken().empty();
    if (report.has_refusal() && is_settled(member) && member.goal() == job.assignment().goal() && counts)
      *joint.mutable_refusal() = report.refusal();
  }
  if (settled) joint.set_settled_revision(job.assignment().revision());
  joint.set_holds_gpus(!gone);
  const std::optional<Ending> ending = gone ? std::optional(ending_of(job)) : std::nullopt;
  if (const auto stint = joint_stint(job, ending)) *joint.add_stints() = *stint;
  if (!ending) {
    joint.set_state(joint.stints().empty() ? proto::STATE_PENDING : proto::STATE_RUNNING);
    return joint;
  }
  joint.set_state(ending->state);
  joint.set_reason(ending->reason);
  if (ending->exit_code) joint.set_exit_code(*ending->exit_code);
  return joint;
}

}  // namespace gpurota::leader
