#include "agent/clients/client_server.h"

#include <thread>

#include "agent/core.h"
#include "agent/health/book.h"
#include "agent/host/diagnosis.h"
#include "agent/host/login_host.h"
#include "agent/streams/streams.h"
#include "base/unix_socket.h"

namespace gpurota::agent {

namespace {

/// So that no user can take the descriptors or the memory that the agent needs for jobs.
constexpr size_t kConnectionsPerUser = 256;
/// Root may still connect beyond this.
constexpr size_t kConnectionsInAll = 8192;
constexpr int64_t kBufferedPerUser = int64_t{64} << 20;
constexpr Seconds kPatience{10};
/// Room for the largest command line and environment that Linux would usually start.
constexpr size_t kLargestRequest = size_t{3} << 20;

/// The agent keeps to what it found at its start, so a difference has to be pointed out.
proto::Diagnosis diagnose_again(const Host& host) {
  proto::Diagnosis diagnosis = diagnose(host);
  if (diagnosis.abilities().SerializeAsString() == host.abilities().SerializeAsString()) return diagnosis;
  proto::Check& check = *diagnosis.add_checks();
  check.set_name("agent");
  check.set_detail("it found otherwise when it started");
  check.set_consequence("it goes by what it found then");
  check.set_remedy("restart the agent, which harms no job");
  return diagnosis;
}

std::string refusal(const Error& why) {
  return failure(proto::Failure::REFUSED, why.message).SerializeAsString();
}

proto::Response answer(const Host& host, const proto::Diagnosis& diagnosis) {
  proto::Response response;
  *response.mutable_diagnosis() = diagnosis;
  *response.mutable_diagnosis()->add_checks() = health::health_check(host.config);
  if (!is_login_host(host)) return response;
  proto::Check& check = *response.mutable_diagnosis()->add_checks();
  check.set_name("login");
  check.set_ok(true);
  check.set_detail("this host has no GPU, and serves as a login host");
  return response;
}

}  // namespace

ClientServer::ClientServer(EventLoop& loop, const Host& host, Fd listener, Core& core, Streams& streams)
    : loop_(loop),
      host_(host),
      core_(core),
      streams_(streams),
      listener_(loop, std::move(listener), [this](Fd socket) { accept(std::move(socket)); }) {}

Result<> ClientServer::check_room(uid_t uid) const {
  if (const auto share = shares_.find(uid);
      share != shares_.end() && share->second.connections >= kConnectionsPerUser)
    return fail("you already have {} commands waiting on this host", kConnectionsPerUser);
  if (uid != 0 && clients_.size() >= kConnectionsInAll)
    return fail("{} commands are already waiting on this host; try again later", kConnectionsInAll);
  return {};
}

void ClientServer::accept(Fd socket) {
  const auto peer = peer_credentials(socket.get());
  if (!peer) return;
  if (const auto room = check_room(peer->uid); !room) {
    (void)proto::send_frame(socket.get(), refusal(room.error()));
    return;
  }
  Share& share = shares_[peer->uid];
  if (share.connections++ == 0) share.bytes_left = std::make_shared<int64_t>(kBufferedPerUser);
  const uint64_t key = ++last_key_;
  Client& client = clients_[key];
  client.user = describe_user(*peer);
  client.connection = proto::Connection::start(
      loop_, std::make_unique<proto::Transport>(std::move(socket)),
      {.on_frame = [this, key](const std::string& payload) { receive(key, payload); },
       .on_closed = [this, key](const Error& /*why*/) { disconnect(key); },
       .last_words = refusal},
      {kLargestRequest, kPatience, share.bytes_left});
  client.first_request = loop_.after(kPatience, [this, key] { disconnect(key); });
}

void ClientServer::receive(uint64_t key, const std::string& payload) {
  Client& client = clients_.at(key);
  client.first_request.reset();
  auto request = proto::parse_message<proto::Request>(payload);
  if (!request) client.connection->send_frame(refusal(request.error()));
  if (!request || client.asking || client.awaits_diagnosis || client.connection->unsent() > 0)
    return disconnect(key);
  if (request->version() > proto::kProtocolVersion) {
    return client.connection->send(
        failure(proto::Failure::REFUSED, "this host's agent is older than your gpurota command"));
  }
  if (request->has_open_stream()) {
    streams_.open(client.connection, client.user, *request);
    return disconnect(key);
  }
  if (request->has_diagnose()) return diagnose_for(client);
  const bool submits = request->has_submit() || request->has_submit_groups();
  if (submits && client.user.uid() == 0 && !host_.config.allow_root) {
    return client.connection->send(
        failure(proto::Failure::REFUSED, "this host does not run jobs as root; submit as an ordinary user"));
  }
  if (request->has_submit()) request->mutable_submit()->mutable_spec()->clear_adoption();
  const auto reply = [&client](const proto::Response& response) {
    client.connection->send(response);
    client.asking.reset();
  };
  client.asking = core_.serve(*std::move(request), client.user, reply);
}

void ClientServer::disconnect(uint64_t key) {
  const auto gone = clients_.extract(key);
  if (const uid_t uid = gone.mapped().user.uid(); --shares_[uid].connections == 0) shares_.erase(uid);
}

/// The checks run CRIU as root, so only an operator has them run again. Others see what the agent found at
/// its start.
void ClientServer::diagnose_for(Client& client) {
  if (!client.user.is_operator()) return client.connection->send(answer(host_, host_.info.diagnosis()));
  client.awaits_diagnosis = true;
  if (std::exchange(diagnosing_, true)) return;
  std::thread([this] {
    loop_.post([this, response = answer(host_, diagnose_again(host_))] {
      diagnosing_ = false;
      for (auto& [key, waiting] : clients_) {
        if (std::exchange(waiting.awaits_diagnosis, false)) waiting.connection->send(response);
      }
    });
  }).detach();
}

}  // namespace gpurota::agent
