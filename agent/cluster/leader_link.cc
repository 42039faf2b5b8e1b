#include "agent/cluster/leader_link.h"

#include <pwd.h>

#include <algorithm>
#include <array>

#include "agent/boot.h"
#include "base/log.h"
#include "base/text.h"
#include "base/unix_socket.h"
#include "proto/stored.h"

namespace gpurota::agent {

namespace {

constexpr Seconds kShortestPause{0.02};
constexpr Seconds kLongestPause{0.5};
/// After a try that has cost a leader a handshake.
constexpr Seconds kLongestCostlyPause{2};

/// Silence is counted in ticks, so an agent that was itself stopped does not blame the leader.
constexpr Seconds kTick{1};
/// From then on the other routes are tried, while the present connection is kept.
constexpr int kTicksUntilSearch = 2;

std::string record_path(const Config& config) { return config.state_directory + "/host"; }

std::optional<uid_t> uid_of(const std::string& user) {
  passwd account{};
  passwd* known = nullptr;
  std::array<char, 16384> text{};
  if (!user.empty()) ::getpwnam_r(user.c_str(), &account, text.data(), text.size(), &known);
  return known != nullptr ? std::optional(known->pw_uid) : std::nullopt;
}

/// A bare word is a host's name only to a host that is enrolled, since the first release took it for a path.
std::optional<net::Address> network_address(const std::string& name, bool enrolled) {
  const auto address = net::parse_address(name);
  const bool bare = name.find(':') == std::string::npos;
  if (!address || (bare && (!enrolled || name.ends_with(".sock")))) return std::nullopt;
  return *address;
}

}  // namespace

Result<proto::HostRecord> LeaderLink::load_record(const Config& config) {
  auto record = proto::load_message<proto::HostRecord>(record_path(config));
  if (!record && record.error().os_code == ENOENT) return proto::HostRecord();
  if (record && record->name() != config.name) {
    return fail("{} belongs to the host {}, not {}", config.state_directory, record->name(), config.name);
  }
  return record;
}

LeaderLink::LeaderLink(EventLoop& loop, const Config& config, proto::HostRecord record, Handlers handlers)
    : loop_(loop),
      config_(config),
      record_(std::move(record)),
      handlers_(std::move(handlers)),
      leader_uid_(uid_of(config.leader_user)),
      membership_(loop, config) {}

void LeaderLink::start() { tick(); }

void LeaderLink::choose_routes() {
  const bool enrolled = is_enrolled(config_);
  std::vector<std::string> names = config_.leaders;
  if (!config_.leader.empty()) names.insert(names.begin(), config_.leader);
  const auto is_remote = [&](const std::string& name) { return network_address(name, enrolled).has_value(); };
  // A host comes set up for a leader of its own, and joining a cluster overrides that.
  if (!membership_.leaders().empty() && std::none_of(names.begin(), names.end(), is_remote))
    names = membership_.leaders();
  routes_.clear();
  for (const std::string& name : names) routes_.push_back({name, network_address(name, enrolled)});
  if (routes_.empty()) log::warn("no leader: {}", trouble());
}

void LeaderLink::search() {
  for (Route& route : routes_) {
    if (&route != talk_.route && !route.attempt)
      route.attempt = loop_.after({}, [this, &route] { dial(route); });
  }
}

void LeaderLink::call_off_search() {
  for (Route& route : routes_) route.attempt.reset();
}

void LeaderLink::dial(Route& route) {
  if (!route.address) {
    auto socket = connect_locally(route.name);
    if (!socket) return retry(route, socket.error(), kLongestPause);
    return adopt(route, std::make_unique<proto::Transport>(*std::move(socket)));
  }
  if (!membership_.tls()) return retry(route, membership_.tls().error(), kLongestCostlyPause);
  route.attempt =
      membership_.tls()->dial(loop_, *route.address, net::Purpose::kAgent, [this, &route](auto session) {
        if (session) return adopt(route, std::move(session->transport));
        retry(route, session.error(), session.error().os_code != 0 ? kLongestPause : kLongestCostlyPause);
      });
}

Result<Fd> LeaderLink::connect_locally(const std::string& path) const {
  Fd socket = TRY(connect_unix(path));
  // Whoever is the leader can have anything run as anyone.
  const uid_t uid = TRY(peer_credentials(socket.get())).uid;
  if (uid == 0 || uid == ::geteuid() || uid == leader_uid_) return socket;
  return fail("{} is served by neither root nor the agent's own user, nor by `leader_user`", path);
}

void LeaderLink::retry(Route& route, const Error& why, Seconds longest_pause) {
  const std::string trouble = route.address ? why.within(route.name).message : why.message;
  if (std::exchange(route.trouble, trouble) != trouble && !talk_.connection)
    log::warn("no leader: {}", trouble);
  route.pause = std::clamp(2 * route.pause, kShortestPause, longest_pause);
  route.attempt = loop_.after(route.pause, [this, &route] { dial(route); });
}

void LeaderLink::adopt(Route& route, std::unique_ptr<proto::Transport> transport) {
  if (talk_.connection) drop(fail("it fell silent, and {} answers", route.name));
  call_off_search();
  proto::AgentMessage message;
  *message.mutable_hello() = handlers_.hello();
  const std::string address = route.address ? net::local_host(transport->socket()) : net::own_name();
  message.mutable_hello()->mutable_host()->set_address(config_.address.empty() ? address : config_.address);
  const auto on_frame = [this](const std::string& payload) {
    if (const auto received = receive(payload); !received) drop(received.error());
  };
  talk_ = {.connection = proto::Connection::start(loop_, std::move(transport),
                                                  {on_frame, [this](const Error& why) { drop(why); }}),
           .route = &route,
           .has_jobs = !message.hello().jobs().empty(),
           .expects_pongs = route.address.has_value()};
  talk_.connection->send(message);
}

bool LeaderLink::send(const proto::AgentMessage& message) {
  if (talk_.connection) talk_.connection->send(message);
  return talk_.connection != nullptr;
}

std::string LeaderLink::trouble() const {
  if (routes_.empty() && !membership_.tls()) return membership_.tls().error().message;
  std::vector<std::string> troubles;
  for (const Route& route : routes_) {
    if (!route.trouble.empty()) troubles.push_back(route.trouble);
  }
  return troubles.empty() ? "it is still connecting" : join(troubles, "; ");
}

Result<> LeaderLink::receive(const std::string& payload) {
  if (std::exchange(talk_.silent_ticks, 0) >= kTicksUntilSearch) call_off_search();
  const proto::LeaderMessage message = TRY(proto::parse_message<proto::LeaderMessage>(payload));
  if (message.has_rejection()) return fail("it turned this host away: {}", message.rejection());
  if (message.has_welcome()) return welcome(message);
  if (!talk_.welcomed || message.epoch() < record_.epoch())
    return fail("it sent a message from epoch {}", message.epoch());
  if (message.has_pong()) return take_pong(message.pong());
  if (message.has_assignment()) handlers_.on_assignment(message.assignment());
  if (message.has_repair()) handlers_.on_repair(message.repair());
  if (message.has_response()) handlers_.on_response(message.response());
  if (message.has_stream()) handlers_.on_stream(message.stream());
  if (message.has_upcoming()) handlers_.on_upcoming(message.upcoming());
  return {};
}

Result<> LeaderLink::welcome(const proto::LeaderMessage& message) {
  const bool same_cluster = message.welcome().cluster() == record_.cluster();
  if (!same_cluster && !record_.cluster().empty() && talk_.has_jobs) {
    return fail("it leads another cluster than the one that this host's jobs belong to");
  }
  if (same_cluster && message.epoch() < record_.epoch()) {
    return fail("its epoch {} is older than {}, so another leader has replaced it", message.epoch(),
                record_.epoch());
  }
  // With nothing new to remember, a full disk must not keep the host from its leader, and so from its lease.
  if (!same_cluster || message.epoch() != record_.epoch()) {
    proto::HostRecord record = record_;
    record.set_name(config_.name);
    record.set_cluster(message.welcome().cluster());
    record.set_epoch(message.epoch());
    TRY(proto::save_message(record_path(config_), record));
    record_ = std::move(record);
  }
  log::info("joined the leader at epoch {}", message.epoch());
  talk_.welcomed = true;
  talk_.route->trouble.clear();
  talk_.route->pause = {};
  ping();
  return {};
}

/// One at a time: the leader takes the next as proof that the last lease is in force.
void LeaderLink::ping() {
  if (!talk_.welcomed || talk_.unanswered_ping) return;
  talk_.unanswered_ping = time_since_boot().count();
  proto::AgentMessage message;
  message.mutable_ping()->set_sent_s(*talk_.unanswered_ping);
  send(message);
}

Result<> LeaderLink::take_pong(const proto::Pong& pong) {
  if (std::exchange(talk_.unanswered_ping, std::nullopt) != pong.sent_s())
    return fail("it answered a Ping that was not sent");
  TRY(handlers_.on_lease(pong));
  talk_.expects_pongs = true;
  if (!std::exchange(talk_.has_pong, true) && pong.lease_s() > 0) ping();
  return {};
}

void LeaderLink::tick() {
  ticker_ = loop_.after(kTick, [this] { tick(); });
  if (!talk_.connection) {
    if (membership_.reload() || std::exchange(routes_are_stale_, false)) choose_routes();
    return search();
  }
  ++talk_.silent_ticks;
  if (talk_.expects_pongs && talk_.silent_ticks * kTick > config_.leader_timeout)
    return drop(fail("it was silent for {}", format_duration(config_.leader_timeout)));
  if (talk_.silent_ticks >= kTicksUntilSearch) search();
  ping();
  if (talk_.welcomed && membership_.renewal_is_due()) renew_certificate();
}

void LeaderLink::renew_certificate() {
  // On a leader's own host, the way to that leader's port is one of the other routes.
  const Route& route = talk_.route->address ? *talk_.route : routes_[renewals_++ % routes_.size()];
  if (!route.address) return;
  membership_.renew(*route.address);
  routes_are_stale_ = true;
}

void LeaderLink::drop(const Error& why) {
  Route& route = *talk_.route;
  const bool turned_away = route.address && !talk_.welcomed;
  talk_ = {};
  retry(route, why, turned_away ? kLongestCostlyPause : kLongestPause);
  search();
  handlers_.on_lost();
}

}  // namespace gpurota::agent
