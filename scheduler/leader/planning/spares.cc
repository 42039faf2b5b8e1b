#include "scheduler/leader/planning/spares.h"

#include <algorithm>

#include "base/log.h"
#include "base/ranges.h"
#include "scheduler/leader/hosts/closures.h"
#include "scheduler/leader/jobs/stints.h"

namespace gpurota::leader {
namespace {

constexpr std::string_view kRecordKind = "spare";
/// After a restart every host is unreachable for a while, and that is no reason to choose other spares.
constexpr Seconds kTimeToReconnect{30};

bool is_taken_out(const State& state, const proto::Member& member) {
  const Host& host = state.hosts.at(member.host());
  const auto& closures = host.closures.closures();
  return host.status.stopping() ||
         std::any_of(closures.begin(), closures.end(), [&](const proto::ClosureEntry& closure) {
           return closure.kind() != proto::HOST_CORDONED &&
                  (closure.gpu().empty() || contains(member.gpus(), closure.gpu()));
         });
}

}  // namespace

void load_spares(State& state) {
  for (const auto& [name, record] : state.ledger.records<proto::Empty>(kRecordKind))
    state.spares.hosts.insert(name);
  state.spares.awaited_until = state.now + kTimeToReconnect;
}

void set_spare_counts(State& state, const policy::SpareCounts& counts) {
  if (counts == state.spares.counts) return;
  state.spares.counts = counts;
  state.policy->set_spares(counts, state.now);
  state.policy_has_news = true;
}

void restore_spares(State& state) {
  state.policy->set_spares(state.spares.counts, state.now);
  for (const std::string& name : std::set(state.spares.hosts)) {
    if (!state.hosts.contains(name)) take_spare_change(state, {name, false});
    state.policy->restore_spare(name, state.spares.awaited_until, state.now);
  }
}

void take_spare_change(State& state, const policy::SpareChange& change) {
  log::info("{} is {} a spare", change.host, change.spare ? "now" : "no longer");
  if (change.spare) {
    state.spares.hosts.insert(change.host);
    state.ledger.put_record(kRecordKind, change.host, proto::Empty());
  } else {
    state.spares.hosts.erase(change.host);
    state.ledger.drop_record(kRecordKind, change.host);
  }
}

bool is_to_be_replaced(const State& state, const Job& job, const proto::Member& member) {
  if (state.spares.hosts.empty() || job.cancelled()) return false;
  const auto& stints = member.report().stints();
  return member.lost() || (member.report().state() == proto::STATE_PENDING && !stints.empty() &&
                           stints.rbegin()->ended_by() == proto::ENDED_BY_FAULT);
}

void note_lost_host(State& state, Job& job) {
  const bool is_replica = job.spec().has_replica();
  if (!job.gang() && !is_replica) return;
  proto::Member only;
  only.set_host(job.host());
  *only.mutable_gpus() = job.assignment().gpus();
  only.set_lost(is_fenced(state.hosts.at(job.host())));
  const auto any_member = [&](const auto& test) {
    return job.gang() ? std::any_of(job.members().begin(), job.members().end(), test) : test(only);
  };
  const bool taken_out = any_member([&](const proto::Member& member) { return is_taken_out(state, member); });
  // A start that failed leaves it as it was.
  const bool faulted =
      stint_is_recorded(job) ? job.last_stint().ended_by() == proto::ENDED_BY_FAULT : job.replacing();
  // A job can exit, or bring about a fault, at will. If that put it first twice running, it could renew its
  // window for ever.
  const bool had_its_turn = job.replacing() && stint_is_recorded(job) && !job.last_stint().hardware_fault();
  // The other replicas run on without this one, so it goes first whatever stopped it, and even with no
  // spares.
  const bool failed = is_replica ? job.failures() > 0 : faulted;
  job.set_replacing((is_replica || state.spares.counts.any()) && (taken_out || (failed && !had_its_turn)));
  state.policy->set_replaces(job.id(), job.replacing(), state.now);
  // In a back-off its other hosts would go to the queue. But a loop of faults needs one, and so does a host
  // that has only just been told to kill its copy.
  const bool copy_may_live = any_member([&](const proto::Member& member) {
    return member.lost() && taken_out && state.hosts.at(member.host()).connection != 0;
  });
  if (job.replacing() && !copy_may_live && (taken_out || job.failures() <= 1)) job.clear_retry_at();
}

}  // namespace gpurota::leader
