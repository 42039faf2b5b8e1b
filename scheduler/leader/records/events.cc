#include "scheduler/leader/records/events.h"

#include <utility>

#include "proto/arrays.h"
#include "proto/names.h"
#include "scheduler/leader/hosts/closures.h"
#include "scheduler/leader/hosts/drains.h"

namespace gpurota::leader {
namespace {

constexpr std::string_view kMarkKind = "event-mark";
/// How long hosts have to find a new leader.
constexpr Seconds kTimeToConnect{15};

std::string mark_key(const std::string& host, const std::string& target) { return host + '\0' + target; }

proto::Event event_of(const char* kind, std::string_view what, const std::string& subject,
                      const std::string& reason) {
  proto::Event event;
  event.set_kind(kind);
  event.set_what(std::string(what));
  event.set_subject(subject);
  event.set_reason(reason);
  return event;
}

proto::Event job_event(JobId id, const proto::JobSpec& spec, std::string_view what,
                       const std::string& reason) {
  proto::Event event = event_of("job", what, proto::label_of(id, spec), reason);
  event.set_job(id);
  event.set_parent(spec.has_array() ? spec.array().job() : spec.replica().job());
  event.set_name(spec.name());
  event.set_user(user_name(spec.owner()));
  event.set_account(spec.account());
  return event;
}

void tell(State& state, const Job& job, std::string_view what, const std::string& reason) {
  proto::Event event = job_event(job.id(), job.spec(), what, reason);
  for (const proto::Member& member : job.members()) event.add_hosts(member.host());
  if (event.hosts().empty()) {
    for (const proto::HostGpus& member : job.last_stint().members()) event.add_hosts(member.host());
  }
  if (event.hosts().empty() && !job.host().empty()) event.add_hosts(job.host());
  if (what == proto::name_of(job.state()) && job.has_exit_code()) event.set_exit_code(job.exit_code());
  state.events->log.add(state, std::move(event));
}

/// A short stint may begin and end between two flushes.
void tell_of_unseen_stint(State& state, Job& job) {
  const uint64_t last = job.last_stint().incarnation();
  if (last <= job.told().incarnation() || (job.has_holding() && last == job.assignment().incarnation()))
    return;
  tell(state, job, "running", "");
  job.mutable_told()->set_incarnation(last);
  job.mutable_told()->set_state(proto::STATE_RUNNING);
}

struct Sight {
  proto::HostState state = proto::HOST_READY;
  std::string reason;
  std::string by;
};

/// The host, and each GPU that is closed by itself.
std::map<std::string, Sight> look_at(const State& state, const Host& host) {
  std::map<std::string, Sight> sights{{host.info.name(), {host_state(state, host)}}};
  for (const proto::ClosureEntry& entry : host.closures.closures()) {
    const proto::Closure closure = closure_view(state, host, entry);
    Sight& sight = sights[target_name(host, entry)];
    if (entry.gpu().empty() ? closure.state() == sight.state : closure.state() >= sight.state)
      sight = {closure.state(), closure.reason(), closure.by()};
  }
  Sight& own = sights.at(host.info.name());
  if (own.state == proto::HOST_DRAINING && own.by.empty()) own.reason = "it is shutting down";
  return sights;
}

void tell_of_target(State& state, const std::string& host, const std::string& target, std::string_view what,
                    const Sight& sight = {}) {
  proto::Event event = event_of("host", what, target, sight.reason);
  event.add_hosts(host);
  event.set_user(sight.by);
  state.events->log.add(state, std::move(event));
}

void tell_of_host(State& state, const Host& host) {
  const std::string& name = host.info.name();
  auto& told = state.events->told[name];
  const std::map<std::string, Sight> sights = look_at(state, host);
  std::erase_if(told, [&](const auto& entry) {
    if (sights.contains(entry.first)) return false;
    tell_of_target(state, name, entry.first, "ready");
    state.ledger.drop_record(kMarkKind, mark_key(name, entry.first));
    return true;
  });
  for (const auto& [target, sight] : sights) {
    proto::EventMark mark;
    mark.set_what(proto::name_of(sight.state));
    if (std::exchange(told[target], mark.what()) == mark.what()) continue;
    tell_of_target(state, name, target, mark.what(), sight);
    state.ledger.put_record(kMarkKind, mark_key(name, target), mark);
  }
}

void tell_of_removals(State& state) {
  std::erase_if(state.events->told, [&](const auto& entry) {
    const auto& [name, targets] = entry;
    if (state.hosts.contains(name)) return false;
    tell_of_target(state, name, name, "removed");
    for (const auto& target : targets) state.ledger.drop_record(kMarkKind, mark_key(name, target.first));
    return true;
  });
}

/// False if its state may change with no further word to `watch_host`, as that of a draining host does.
bool tend_host(State& state, const std::string& name) {
  Events& events = *state.events;
  const auto found = state.hosts.find(name);
  if (found == state.hosts.end() || found->second.connection != 0 || state.now >= events.expected_until)
    events.expected.erase(name);
  if (found == state.hosts.end()) return true;
  if (events.expected.contains(name) && !is_fenced(found->second)) return false;
  tell_of_host(state, found->second);
  return found->second.closures.closures().empty() && !state.repairing.contains(name) &&
         !events.expected.contains(name);
}

}  // namespace

void load_events(State& state, uint64_t epoch) {
  state.events = std::make_shared<Events>(Events{.log = EventLog(state.ledger)});
  Events& events = *state.events;
  for (const auto& [key, mark] : state.ledger.records<proto::EventMark>(kMarkKind)) {
    const size_t gap = key.find('\0');
    events.told[key.substr(0, gap)][key.substr(gap + 1)] = mark.what();
  }
  for (const auto& [name, host] : state.hosts) {
    events.told.try_emplace(name);
    events.expected.insert(name);
    watch_host(state, host);
  }
  events.expected_until = state.now + kTimeToConnect;
  events.log.add(state, event_of("cluster", "started", "leader", fmt::format("epoch {}", epoch)));
}

void announce_submission(State& state, Job& job) {
  job.mutable_told()->set_state(job.state());
  if (!job.spec().has_array() && !job.spec().has_replica()) tell(state, job, "submitted", "");
}

void announce_changes(State& state, Job& job) {
  const bool is_at_work = job.state() == proto::STATE_RUNNING || job.state() == proto::STATE_PAUSED;
  const bool ends = proto::has_ended(job.state());
  if (!job.has_told()) {
    // It is from an earlier release, or from a host that knows more than a restored ledger.
    job.mutable_told()->set_incarnation(is_at_work || ends ? job.assignment().incarnation()
                                                           : job.last_stint().incarnation());
    if (!ends) job.mutable_told()->set_state(job.state());
  }
  proto::EventMark& told = *job.mutable_told();
  if (!ends && told.held() != is_held(job)) {
    told.set_held(is_held(job));
    tell(state, job, told.held() ? "held" : "resumed", job.hold());
  }
  tell_of_unseen_stint(state, job);
  if (told.state() == job.state()) return;
  told.set_state(job.state());
  if (is_at_work) told.set_incarnation(job.assignment().incarnation());
  tell(state, job, job.state() == proto::STATE_PENDING ? "requeued" : proto::name_of(job.state()),
       job.reason());
}

void announce_array(State& state, const proto::JobView& array) {
  const bool ends = proto::has_ended(array.state());
  proto::Event event =
      job_event(array.id(), array.spec(), ends ? proto::name_of(array.state()) : "submitted", array.reason());
  if (ends) event.set_exit_code(array.exit_code());
  state.events->log.add(state, std::move(event));
}

void announce_budgets(State& state, const proto::BudgetRevision& revision) {
  const std::string comment = revision.comment().empty() ? "" : ": " + revision.comment();
  proto::Event event =
      event_of("cluster", "applied", "budgets", fmt::format("revision {}{}", revision.revision(), comment));
  event.set_user(revision.user());
  state.events->log.add(state, std::move(event));
}

void announce_restore(Ledger& ledger, double wall) {
  EventLog(ledger).add_after_restore(ledger, event_of("cluster", "restored", "ledger", "from a backup"),
                                     wall);
}

void watch_host(State& state, const Host& host) { state.events->hosts_to_look_at.insert(host.info.name()); }

policy::Time tend_events(State& state) {
  for (const JobId id : state.changed) {
    if (const auto job = state.jobs.find(id); job != state.jobs.end()) announce_changes(state, job->second);
  }
  Events& events = *state.events;
  events.hosts_to_look_at.insert(state.repairing.begin(), state.repairing.end());
  std::erase_if(events.hosts_to_look_at, [&](const std::string& name) { return tend_host(state, name); });
  if (events.told.size() != state.hosts.size()) tell_of_removals(state);
  return events.expected.empty() ? policy::kNever : events.expected_until;
}

}  // namespace gpurota::leader
