#include "scheduler/leader/service.h"

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "base/ranges.h"
#include "proto/framing.h"
#include "scheduler/leader/connections/relay.h"
#include "scheduler/leader/hosts/closures.h"
#include "scheduler/leader/hosts/drains.h"
#include "scheduler/leader/hosts/repairs.h"
#include "scheduler/leader/hosts/roster.h"
#include "scheduler/leader/jobs/agent_reports.h"
#include "scheduler/leader/jobs/arrays.h"
#include "scheduler/leader/jobs/dependencies.h"
#include "scheduler/leader/jobs/goals.h"
#include "scheduler/leader/jobs/groups.h"
#include "scheduler/leader/ledger/rewind.h"
#include "scheduler/leader/planning/decisions.h"
#include "scheduler/leader/planning/moves.h"
#include "scheduler/leader/planning/policy_updates.h"
#include "scheduler/leader/planning/ramp.h"
#include "scheduler/leader/planning/spares.h"
#include "scheduler/leader/records/activity.h"
#include "scheduler/leader/records/events.h"
#include "scheduler/leader/records/goodput.h"
#include "scheduler/leader/records/timeline.h"
#include "scheduler/leader/requests/requests.h"

namespace gpurota::leader {
namespace {

constexpr Seconds kSaveEvery{60};
constexpr Seconds kClockStep{1};
/// A name is a key in the ledger, and all descriptions go into one answer.
constexpr size_t kLongestHostName = 255;
constexpr Bytes kLargestHostInfo{256 << 10};

Result<> check_hello(const State& state, const proto::Hello& hello) {
  if (hello.version() != proto::kProtocolVersion) {
    return fail("the agent speaks protocol {}, but the leader speaks {}; upgrade the older one",
                hello.version(), proto::kProtocolVersion);
  }
  const proto::HostInfo& host = hello.host();
  if (host.name().empty()) return fail("the host has no name");
  if (host.name().size() > kLongestHostName)
    return fail("the host's name is longer than {} bytes", kLongestHostName);
  if (host.ByteSizeLong() > kLargestHostInfo.count)
    return fail("the description of {} takes more than {}", host.name(), format_size(kLargestHostInfo));
  if (!std::isfinite(host.cpus()) || host.cpus() < 0) return fail("the host has {} CPUs", host.cpus());
  std::set<std::string_view> uuids;
  for (const proto::Gpu& gpu : host.gpus()) {
    if (!uuids.insert(gpu.uuid()).second) return fail("the host lists {} twice", gpu.uuid());
  }
  for (const proto::JobReport& report : hello.jobs()) {
    if (report.job() <= state.last_job_id) continue;
    return fail(
        "the host has job {}, which this leader's ledger never issued; start the leader on the ledger that "
        "the host was used with, or put a backup of it in place with --restore",
        report.job());
  }
  return {};
}

/// All but the budgets and the policy.
Result<> load_records(State& state, uint64_t epoch) {
  for (const proto::HostInfo& info : state.ledger.hosts()) state.hosts[info.name()].info = info;
  load_events(state, epoch);
  load_closures(state);
  TRY(load_repairs(state));
  state.goodput.load(state.ledger, state.now);
  load_activity(state);
  load_spares(state);
  note_host_change(state);
  state.last_job_id = state.ledger.last_job_id();
  begin_timeline(state);
  for (Job& job : state.ledger.live_jobs()) {
    for (const std::string& name : hosts_of(job)) state.hosts[name].jobs.insert(job.id());
    const JobId id = job.id();
    state.jobs[id] = std::move(job);
  }
  load_arrays(state);
  load_dependencies(state);
  return {};
}

/// All that may be said once the ledger has failed.
Output undone(Output output, const Error& why) {
  std::erase_if(output.messages, [](const auto& message) { return !message.second.has_response(); });
  for (auto& [connection, message] : output.messages) {
    proto::Failure& failure = *message.mutable_response()->mutable_response()->mutable_failure();
    failure.set_kind(proto::Failure::UNAVAILABLE);
    failure.set_message(why.message);
  }
  output.failure = why;
  return output;
}

}  // namespace

struct Service::Parts {
  State state;
  proto::ClusterEntry cluster;
  std::string boot;
  Seconds offset{};
  std::map<ConnectionId, std::string> host_of;
  Relay relay;
  policy::Time next_decision{};
  policy::Time next_save{};

  void advance(Moment now) {
    state.now = std::max(state.now, now.steady + offset);
    state.wall = now.wall;
  }

  void put_cluster() {
    proto::ClockEntry& clock = *cluster.mutable_clock();
    clock.set_ledger_at(state.now.count());
    clock.set_wall(state.wall);
    clock.set_steady_s((state.now - offset).count());
    clock.set_boot(boot);
    state.ledger.put_cluster(cluster);
  }

  void forget(ConnectionId connection) {
    const auto found = host_of.find(connection);
    if (found == host_of.end()) return;
    Host& host = state.hosts.at(found->second);
    log::warn("{} is unreachable", host.info.name());
    host.connection = 0;
    tell_host(state, host);
    host_of.erase(found);
    relay.disconnected(state, connection);
    std::erase_if(state.waiters,
                  [&](const auto& entry) { return entry.second.ticket.connection == connection; });
  }

  void close(ConnectionId connection) {
    forget(connection);
    state.output.closes.push_back(connection);
  }

  void reject(ConnectionId connection, const std::string& why) {
    log::warn("an agent is rejected: {}", why);
    state.message_to(connection).set_rejection(why);
    close(connection);
  }

  void greet(ConnectionId connection, const proto::Hello& hello) {
    if (const auto valid = check_hello(state, hello); !valid)
      return reject(connection, valid.error().message);
    Host& host = state.hosts[hello.host().name()];
    // The old connection's end may not have been noticed yet.
    if (host.connection != 0) close(host.connection);
    host.connection = connection;
    host_of[connection] = hello.host().name();
    state.message_to(connection).mutable_welcome()->set_cluster(cluster.id());
    log::info("{} is ready, with {} GPUs and {} jobs", hello.host().name(), hello.host().gpus_size(),
              hello.jobs_size());
    if (host.info.SerializeAsString() != hello.host().SerializeAsString())
      state.ledger.put_host(hello.host());
    update_host(state, host, hello);
    take_all_reports(state, host, catch_up(state, host, hello));
    greet_health(state, host);
  }

  void receive(ConnectionId connection, const proto::AgentMessage& message) {
    if (contains(state.output.closes, connection)) return;
    const auto known = host_of.find(connection);
    if (message.has_hello() != (known == host_of.end())) {
      return reject(connection, "a connection must have one Hello, at its start");
    }
    if (message.has_hello()) return greet(connection, message.hello());
    if (message.has_report()) return take_report(state, state.hosts.at(known->second), message.report());
    if (message.has_status()) {
      update_status(state, state.hosts.at(known->second), message.status());
      return take_health(state, state.hosts.at(known->second));
    }
    if (message.has_stream()) return relay.receive(state, connection, message.stream());
    if (message.has_request()) {
      const Ticket ticket{connection, message.request().ticket()};
      const auto handled = dispatch(state, ticket, message.request().request());
      if (!handled) state.refuse(ticket, handled.error().message);
    }
    if (message.has_abandoned()) {
      const Ticket ticket{connection, message.abandoned()};
      std::erase_if(state.waiters, [&](const auto& entry) { return entry.second.ticket == ticket; });
    }
  }

  void save_progress() {
    save_owed(state);
    prune_timeline(state);
    for (const auto& [name, host] : state.hosts) {
      for (const JobId id : host.jobs) {
        if (state.jobs.at(id).has_holding()) state.changed.insert(id);
      }
    }
    next_save = state.now + kSaveEvery;
  }

  void follow_clock_step() {
    const Seconds step = state.policy_skew - (state.now - Seconds(state.wall));
    if (std::chrono::abs(step) < kClockStep) return;
    log::warn("the clock stepped by {:+.1f} s; charges are not affected", step.count());
    rebuild_policy(state);
    put_cluster();
  }

  Output flush() {
    follow_clock_step();
    // What is given back counts in the next decision.
    tend_goodput(state);
    refresh_policy(state);
    const policy::Time next_repair = tend_repairs(state);
    tend_drains(state);
    tend_groups(state);
    while (tend_dependencies(state)) tend_groups(state);
    tend_arrays(state);
    tend_ramp(state);
    if (state.policy_has_news || state.now >= next_decision) next_decision = decide(state);
    tend_moves(state);
    if (state.policy_has_news) next_decision = decide(state);
    if (state.now >= next_save) save_progress();
    tend_goodput(state);
    save_activity(state);
    const policy::Time next_event_look = tend_events(state);
    save_arrays(state);
    for (const JobId id : std::exchange(state.changed, {})) {
      if (const auto job = state.jobs.find(id); job != state.jobs.end()) state.ledger.put_job(job->second);
    }
    if (state.ledger.has_writes()) put_cluster();

    Output output = std::exchange(state.output, {});
    for (auto& [connection, message] : output.messages) message.set_epoch(cluster.epoch());
    if (const auto committed = state.ledger.commit(); !committed)
      return undone(std::move(output), committed.error());
    const policy::Time next_rebuild = state.policy_is_off ? state.next_rebuild : policy::kNever;
    const policy::Time next_move = state.parked.empty() ? policy::kNever : state.next_move_look;
    output.wait =
        std::min({next_decision, next_save, next_rebuild, next_move, next_repair, state.next_drain_look}) -
        state.now;
    output.wait = std::min({output.wait, next_ramp_look(state) - state.now, next_event_look - state.now});
    if (!state.dependencies->ended.empty()) output.wait = {};
    return output;
  }
};

Result<Service> Service::open(Ledger ledger, const ServiceOptions& options, Moment now) {
  auto parts = std::make_unique<Parts>(Parts{.state{.ledger = std::move(ledger)}});
  State& state = parts->state;
  parts->cluster = state.ledger.cluster();
  if (parts->cluster.id().empty()) parts->cluster.set_id(options.new_cluster_id);
  parts->cluster.set_epoch(parts->cluster.epoch() + 1);
  parts->boot = options.boot;
  if (const auto away = state.ledger.time_since_put_cluster())
    *parts->cluster.mutable_clock() = carried_over(parts->cluster.clock(), *away, options.boot, now);
  parts->offset = ledger_offset(parts->cluster.clock(), options.boot, now);
  parts->advance(now);
  parts->next_save = state.now + kSaveEvery;

  TRY(load_records(state, parts->cluster.epoch()));
  TRY(state.ledger.commit());
  TRY(load_budgets(state, options.budgets_path));
  rebuild_policy(state);
  state.next_rebuild = state.now;
  parts->put_cluster();
  TRY(state.ledger.commit());
  log::info("epoch {}: {} hosts, {} jobs, budgets revision {}", parts->cluster.epoch(), state.hosts.size(),
            state.jobs.size(), state.budgets_revision);
  return Service(std::move(parts));
}

Service::Service(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
Service::Service(Service&&) noexcept = default;
Service& Service::operator=(Service&&) noexcept = default;
Service::~Service() = default;

void Service::receive(ConnectionId connection, const proto::AgentMessage& message, Moment now) {
  parts_->advance(now);
  parts_->receive(connection, message);
}

void Service::disconnected(ConnectionId connection, Moment now) {
  parts_->advance(now);
  parts_->forget(connection);
}

void Service::cancel_all(Moment now) {
  parts_->advance(now);
  State& state = parts_->state;
  for (auto next = state.jobs.begin(); next != state.jobs.end();) {
    cancel_job(state, next++->second, "cancelled because the cluster was shut down");
  }
}

void Service::save_progress(Moment now) {
  parts_->advance(now);
  parts_->save_progress();
}

State& Service::state(Moment now) {
  parts_->advance(now);
  return parts_->state;
}

Output Service::flush(Moment now) {
  parts_->advance(now);
  return parts_->flush();
}

}  // namespace gpurota::leader
