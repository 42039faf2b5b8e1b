#include "scheduler/leader/connections/server.h"

#include <sys/resource.h>

#include "base/log.h"
#include "base/unix_socket.h"
#include "scheduler/leader/connections/backlog.h"
#include "scheduler/leader/state.h"

namespace gpurota::leader {
namespace {

/// For a handshake, and then again for a request for a certificate.
constexpr Seconds kStrangerPatience{5};
constexpr size_t kLargestStrangerFrame = 4096;
constexpr size_t kComplaintsPerTick = 5;

std::string socket_path(const Config& config) { return config.state_directory + "/leader.sock"; }

/// Each host takes two descriptors, and the usual limit is 1024.
void raise_descriptor_limit() {
  rlimit files{};
  if (::getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
}

std::string rejection(const Error& why) {
  proto::LeaderMessage message;
  message.set_rejection(why.message);
  return message.SerializeAsString();
}

std::string certificate_refusal(const Error& why) {
  proto::CertificateAnswer answer;
  answer.set_refusal(why.message);
  return answer.SerializeAsString();
}

}  // namespace

Server::Server(EventLoop& loop, const Config& config, std::function<void(const Error&)> on_failure)
    : loop_(loop), config_(config), on_failure_(std::move(on_failure)) {
  raise_descriptor_limit();
}

Result<> Server::start(Service service) {
  service.state(read_clocks()).tally = &tally_;
  gateway_.emplace(config_, std::move(service), read_clocks());
  if (const auto listening = listen(); !listening) {
    stop();
    return listening.error();
  }
  tick();
  return {};
}

Result<> Server::listen() {
  for (const std::string& address : config_.listen) {
    for (Fd& port : TRY(net::listen_tcp(TRY(net::parse_address(address)))))
      listeners_.emplace_back(loop_, std::move(port),
                              [this](Fd socket) { accept_remote(std::move(socket)); });
    log::info("listening at {}", address);
  }
  if (!config_.listen.empty() && !tls()) log::warn("no host can join yet: {}", tls().error().message);
  listeners_.emplace_back(loop_, TRY(listen_unix(socket_path(config_), 0600)),
                          [this](Fd socket) { accept_local(std::move(socket)); });
  return {};
}

void Server::stop() {
  if (gateway_) ::unlink(socket_path(config_).c_str());
  listeners_.clear();
  links_.clear();
  doorstep_ = {};
  gateway_.reset();
  tls_.reset();
  timer_.reset();
  ticker_.reset();
  flush_is_due_ = false;
}

bool Server::inspect(const std::function<void(State&)>& look) {
  if (!gateway_) return false;
  look(gateway_->state(read_clocks()));
  flush();
  return is_serving();
}

void Server::save() {
  if (!gateway_) return;
  gateway_->save_progress(read_clocks());
  flush();
}

Result<net::Tls> Server::tls() {
  if (!tls_) tls_ = TRY(net::Tls::for_leader(TRY(TRY(gateway_->authority()).certify_leader())));
  return *tls_;
}

void Server::accept_local(Fd socket) {
  const ConnectionId id = ++last_connection_;
  links_[id].address = "this host";
  gateway_->connected_locally(id);
  open_for_agent(id, std::make_unique<proto::Transport>(std::move(socket)));
}

void Server::accept_remote(Fd socket) {
  const std::string address = net::peer_host(socket.get());
  const Result<net::Tls> acceptor = tls();
  if (!acceptor) return complain(address, acceptor.error().message);
  const ConnectionId id = ++last_connection_;
  links_[id] = {address,
                acceptor->accept(loop_, std::move(socket), kStrangerPatience, [this, id](auto session) {
                  session ? open(id, *std::move(session)) : refuse(id, session.error());
                })};
  if (const auto pushed_out = doorstep_.arrive(id, address))
    refuse(*pushed_out, fail("too many connections have not finished their handshakes"));
}

void Server::open(ConnectionId id, net::Session session) {
  links_.at(id).opening.reset();
  if (session.purpose == net::Purpose::kEnrolment) return open_for_enrolment(id, std::move(session));
  if (const auto known = gateway_->connected(id, session.peer, read_clocks()); !known) {
    (void)session.transport->write(proto::frame(rejection(known.error())));
    return refuse(id, known.error());
  }
  doorstep_.leave(id);
  open_for_agent(id, std::move(session.transport));
}

void Server::open_for_agent(ConnectionId id, std::unique_ptr<proto::Transport> transport) {
  const auto on_closed = [this, id](const Error& why) {
    if (why.os_code != ECONNRESET)
      log::warn("the agent at {} is cut off: {}", links_.at(id).address, why.message);
    drop(id);
  };
  const auto on_frame = [this, id, on_closed](const std::string& payload) {
    auto message = proto::parse_message<proto::AgentMessage>(payload);
    if (!message) {
      links_.at(id).connection->send_frame(rejection(message.error()));
      return on_closed(message.error());
    }
    gateway_->receive(id, *std::move(message), read_clocks());
    flush_soon();
  };
  links_.at(id).connection =
      proto::Connection::start(loop_, std::move(transport), {on_frame, on_closed, nullptr, rejection},
                               {.patience = config_.host_timeout, .unsent = kLargestBacklog});
}

void Server::open_for_enrolment(ConnectionId id, net::Session session) {
  const auto on_frame = [this, id, shown = session.peer](const std::string& payload) {
    const auto request = proto::parse_message<proto::CertificateRequest>(payload);
    if (!request) return refuse(id, request.error());
    Link& link = links_.at(id);
    link.opening.reset();
    link.connection->set_reading(false);
    gateway_->certify(id, *request, shown, read_clocks());
    flush_soon();
  };
  Link& link = links_.at(id);
  link.opening = loop_.after(kStrangerPatience, [this, id] { refuse(id, fail("it asked for nothing")); });
  link.connection = proto::Connection::start(
      loop_, std::move(session.transport),
      {on_frame, [this, id](const Error& why) { refuse(id, why); }, nullptr, certificate_refusal},
      {.frame = kLargestStrangerFrame});
}

/// Anyone who reaches the port can cause these, and must not be able to fill the log.
void Server::complain(const std::string& address, const std::string& why) {
  if (++complaints_ <= kComplaintsPerTick) log::warn("a connection from {} is closed: {}", address, why);
}

void Server::refuse(ConnectionId id, const Error& why) {
  complain(links_.at(id).address, why.message);
  drop(id);
}

void Server::drop(ConnectionId id) {
  doorstep_.leave(id);
  links_.erase(id);
  gateway_->disconnected(id, read_clocks());
  flush_soon();
}

void Server::tick() {
  ticker_ = loop_.after(Seconds(1), [this] { tick(); });
  if (const size_t count = std::exchange(complaints_, 0); count > kComplaintsPerTick)
    log::warn("{} more connections were closed", count - kComplaintsPerTick);
  gateway_->tick(read_clocks());
  flush_soon();
}

// Whatever else is ready on the loop goes first, and so shares the commit.
void Server::flush_soon() {
  if (std::exchange(flush_is_due_, true)) return;
  timer_ = loop_.after({}, [this] { flush(); });
}

void Server::flush() {
  flush_is_due_ = false;
  const Moment now = read_clocks();
  const auto [output, certificates] = gateway_->flush(now);
  for (const auto& [id, message] : output.messages) {
    const auto found = links_.find(id);
    if (found == links_.end()) continue;
    proto::Connection& link = *found->second.connection;
    const auto stand_in = stand_in_for(message, link.unsent());
    link.send(stand_in ? *stand_in : message);
  }
  for (const auto& [id, answer] : certificates) {
    const auto found = links_.find(id);
    if (found == links_.end()) continue;
    found->second.connection->send(answer);
    if (!answer.refusal().empty()) complain(found->second.address, answer.refusal());
    doorstep_.leave(id);
    links_.erase(found);
  }
  for (const ConnectionId id : output.closes) links_.erase(id);
  tally_.flushed(monotonic_now() - now.steady, output.failure.has_value());
  if (output.failure) {
    stop();
    return on_failure_(*output.failure);
  }
  timer_ = loop_.after(now.steady + output.wait - monotonic_now(), [this] { flush(); });
}

}  // namespace gpurota::leader
