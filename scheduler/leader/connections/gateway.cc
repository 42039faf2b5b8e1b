#include "scheduler/leader/connections/gateway.h"

#include <algorithm>

#include "base/log.h"
#include "base/spelling.h"
#include "proto/arrays.h"
#include "scheduler/leader/connections/relay.h"
#include "scheduler/leader/hosts/closures.h"
#include "scheduler/leader/planning/ramp.h"
#include "scheduler/leader/planning/spares.h"

namespace gpurota::leader {
namespace {

constexpr int kTicksForHello = 10;

const proto::HostOrder& order_in(const proto::AgentMessage& message) {
  return message.request().request().host_order();
}

const Host* host_with_jobs(const State& state, const proto::Target& target) {
  const auto host = state.hosts.find(target.host());
  return host == state.hosts.end() || host->second.jobs.empty() ? nullptr : &host->second;
}

/// The service will refuse this order whole, so no job should be frozen for it.
bool is_refused_outright(const State& state, const proto::HostOrder& order) {
  return std::any_of(order.targets().begin(), order.targets().end(), [&](const proto::Target& target) {
    const Host* host = host_with_jobs(state, target);
    return target.has_gpu() || (host != nullptr && host->connection != 0 && !order.cuts_windows());
  });
}

}  // namespace

Gateway::Gateway(const Config& config, Service service, Moment now)
    : config_(config),
      service_(std::move(service)),
      enrolments_(config, service_.state(now).ledger),
      leases_(service_.state(now)) {}

void Gateway::connected_locally(ConnectionId connection) { peers_[connection] = {}; }

Result<> Gateway::connected(ConnectionId connection, const std::optional<net::CertificateFacts>& shown,
                            Moment now) {
  if (!shown) return fail("the host showed no certificate; enrol it with `gpurota cluster join`");
  TRY(enrolments_.check(*shown, now.wall));
  peers_[connection] = {.origin = {.host = shown->name, .remote = true}};
  return {};
}

void Gateway::disconnected(ConnectionId connection, Moment now) {
  if (peers_.erase(connection) > 0) service_.disconnected(connection, now);
}

void Gateway::dismiss(ConnectionId connection, const std::string& why, Moment now) {
  log::warn("an agent is rejected: {}", why);
  State& state = service_.state(now);
  state.message_to(connection).set_rejection(why);
  state.output.closes.push_back(connection);
  disconnected(connection, now);
}

void Gateway::dismiss_remote(const std::string& host, const std::string& why, Moment now) {
  for (auto next = peers_.begin(); next != peers_.end();) {
    const auto& [connection, peer] = *next++;
    if (peer.origin.remote && peer.origin.host == host) dismiss(connection, why, now);
  }
}

void Gateway::receive(ConnectionId connection, proto::AgentMessage message, Moment now) {
  const auto found = peers_.find(connection);
  if (found == peers_.end()) return;
  found->second.silent_ticks = 0;
  if (screen(service_.state(now), connection, found->second, message, now))
    service_.receive(connection, message, now);
}

bool Gateway::screen(State& state, ConnectionId connection, Peer& peer, proto::AgentMessage& message,
                     Moment now) {
  if (message.has_hello()) {
    const std::string& name = message.hello().host().name();
    if (peer.origin.remote && name != peer.origin.host) {
      dismiss(connection,
              fmt::format("the certificate of {} cannot speak for {}", peer.origin.host, in_quotes(name)),
              now);
      return false;
    }
    if (std::exchange(peer.greeted, true)) return true;
    // It was held up on its way, and lacks the jobs that the host has been given since.
    if (connection < latest_connections_[name]) {
      dismiss(connection, fmt::format("{} has made a newer connection", in_quotes(name)), now);
      return false;
    }
    latest_connections_[name] = connection;
    peer.origin.host = name;
    leases_.greeted(state, name);
    return true;
  }
  // The service turns away whoever speaks out of turn, or on a connection that it has given up.
  const auto host = state.hosts.find(peer.origin.host);
  if (host == state.hosts.end() || host->second.connection != connection) {
    message.Clear();
    return true;
  }
  if (message.has_ping()) {
    peer.pings = true;
    leases_.pinged(state, peer.origin.host, connection, message.ping().sent_s(), config_.lease);
    return false;
  }
  if (message.has_request()) {
    const Ticket ticket{connection, message.request().ticket()};
    const Result<bool> passes = screen_request(state, ticket, peer, message, now);
    if (!passes) state.refuse(ticket, passes.error().message);
    return passes.value_or(false);
  }
  if (message.stream().has_open()) {
    const Result<> allowed = authorise(config_, peer.origin, *message.mutable_stream()->mutable_open());
    if (!allowed)
      close_stream(state, connection, message.stream().stream(), proto::Failure::REFUSED,
                   allowed.error().message);
    return static_cast<bool>(allowed);
  }
  for (HeldFence& fence : fences_) {
    if (message.has_abandoned() && fence.ticket == Ticket{connection, message.abandoned()}) fence.ticket = {};
  }
  return true;
}

Result<bool> Gateway::screen_request(State& state, Ticket ticket, const Peer& peer,
                                     proto::AgentMessage& message, Moment now) {
  proto::Request& request = *message.mutable_request()->mutable_request();
  TRY(authorise(config_, peer.origin, request));
  if (request.has_submit() || request.has_submit_groups()) TRY(check_queue(state, request));
  if (request.has_cluster_order()) {
    const proto::ClusterOrder& order = request.cluster_order();
    proto::Enrolment answer = TRY(enrolments_.carry_out(state, order));
    *state.answer(ticket).mutable_enrolment() = std::move(answer);
    if (order.action() == proto::ClusterOrder::REVOKE)
      dismiss_remote(order.host(), enrolments_.check_host(order.host(), now.wall).error().message, now);
    return false;
  }
  const proto::HostOrder& order = request.host_order();
  if (order.action() != proto::HostOrder::FENCE || order.dry_run()) return true;
  if (is_refused_outright(state, order) || !awaits_lease(state, order)) return true;
  fences_.push_back({ticket, message});
  withhold_for_fences(true);
  return false;
}

Result<> Gateway::check_queue(State& state, const proto::Request& request) const {
  size_t replicas = 0;
  for (const auto& group : request.submit_groups().groups()) replicas += group.replicas();
  const size_t members = proto::indices_in(request.submit().array().indices()).value_or({}).size();
  // The comparisons leave room for one job, and an array is none itself.
  if (members > 0) replicas = members - 1;
  if (state.jobs.size() + replicas < config_.max_jobs_per_user) return {};
  const uint32_t uid = request.caller().uid();
  const size_t count = std::count_if(state.jobs.begin(), state.jobs.end(), [&](const auto& entry) {
    return entry.second.spec().owner().uid() == uid;
  });
  const std::string& token =
      request.has_submit() ? request.submit().token() : request.submit_groups().token();
  if (count + replicas < config_.max_jobs_per_user || state.ledger.job_by_token(uid, token)) return {};
  if (count < config_.max_jobs_per_user) {
    return fail("with these {} {} you would have more than {} jobs that have not ended, which is the limit",
                std::max(members, replicas), members > 0 ? "members" : "replicas", config_.max_jobs_per_user);
  }
  return fail("you have {} jobs that have not ended, which is the limit; wait for some, or cancel some",
              count);
}

bool Gateway::awaits_lease(const State& state, const proto::HostOrder& order) const {
  return std::any_of(order.targets().begin(), order.targets().end(), [&](const proto::Target& target) {
    return host_with_jobs(state, target) != nullptr && state.now < leases_.end_of(target.host());
  });
}

void Gateway::withhold_for_fences(bool on) {
  for (const HeldFence& fence : fences_) {
    for (const proto::Target& target : order_in(fence.message).targets()) leases_.withhold(target.host(), on);
  }
}

void Gateway::release_fences(State& state, Moment now) {
  withhold_for_fences(false);
  for (HeldFence& fence : std::exchange(fences_, {})) {
    if (!peers_.contains(fence.ticket.connection)) continue;
    if (!awaits_lease(state, order_in(fence.message))) {
      service_.receive(fence.ticket.connection, fence.message, now);
    } else {
      fences_.push_back(std::move(fence));
    }
  }
  withhold_for_fences(true);
}

void Gateway::certify(ConnectionId connection, const proto::CertificateRequest& request,
                      const std::optional<net::CertificateFacts>& shown, Moment now) {
  const auto answer = enrolments_.certify(service_.state(now), request, shown);
  certificates_.emplace_back(connection, answer.value_or({}));
  if (!answer) return certificates_.back().second.set_refusal(answer.error().message);
  if (!request.secret().empty())
    dismiss_remote(request.host(), fmt::format("{} has been enrolled anew", request.host()), now);
}

void Gateway::tick(Moment now) {
  for (auto next = peers_.begin(); next != peers_.end();) {
    auto& [connection, peer] = *next++;
    ++peer.silent_ticks;
    const Result<> enrolled =
        peer.origin.remote ? enrolments_.check_host(peer.origin.host, now.wall) : Result<>();
    if (!enrolled) {
      dismiss(connection, enrolled.error().message, now);
    } else if (!peer.greeted && peer.silent_ticks > kTicksForHello) {
      dismiss(connection, fmt::format("it sent no Hello in {} s", kTicksForHello), now);
    } else if ((peer.pings || peer.origin.remote) && peer.greeted &&
               Seconds(peer.silent_ticks) > config_.host_timeout) {
      dismiss(connection,
              fmt::format("{} was silent for {}", peer.origin.host, format_duration(config_.host_timeout)),
              now);
    }
  }
  State& state = service_.state(now);
  release_fences(state, now);
  for (const std::string& name : leases_.lapsed(state, config_.lease)) {
    Host& host = state.hosts.at(name);
    if (host.connection != 0) dismiss(host.connection, fmt::format("the lease of {} ran out", name), now);
    fence_host(state, host, "the leader", "its lease ran out");
  }
}

Gateway::Outcome Gateway::flush(Moment now) {
  State& state = service_.state(now);
  set_spare_counts(state, spare_counts(config_));
  set_ramp_limit(state, config_.ramp_limit);
  state.repair_settings = {config_.repair_limit, config_.repair_timeout, config_.repair_repeats,
                           config_.repair_memory};
  const policy::Time next_grant = leases_.grant(state, config_.lease);
  Outcome outcome{service_.flush(now), std::exchange(certificates_, {})};
  if (outcome.output.failure) outcome.certificates.clear();
  for (const ConnectionId connection : outcome.output.closes) peers_.erase(connection);
  outcome.output.wait = std::min(outcome.output.wait, next_grant - state.now);
  return outcome;
}

}  // namespace gpurota::leader
