#include "agent/client_server.h"

#include <grp.h>
#include <pwd.h>

#include <thread>

#include "agent/diagnosis.h"
#include "base/unix_socket.h"

namespace gpurota::agent {

namespace {

/// So that no user can take the descriptors or the memory that the agent needs for jobs.
constexpr size_t kConnectionsPerUser = 256;
/// Room for the largest command line and environment that Linux would usually start.
constexpr size_t kLargestRequest = size_t{3} << 20;

/// These look-ups keep their results in static storage, which is safe on the loop's one thread.
proto::User describe_user(const Credentials& peer) {
  proto::User user;
  user.set_uid(peer.uid);
  user.set_gid(peer.gid);
  user.set_is_operator(peer.uid == 0 || peer.uid == ::geteuid());
  const passwd* account = ::getpwuid(peer.uid);
  user.set_name(account != nullptr ? account->pw_name : std::to_string(peer.uid));
  user.mutable_groups()->Assign(peer.groups.begin(), peer.groups.end());
  std::set<gid_t> groups(peer.groups.begin(), peer.groups.end());
  groups.insert(peer.gid);
  for (const gid_t gid : groups) {
    const group* known = ::getgrgid(gid);
    user.add_group_names(known != nullptr ? known->gr_name : std::to_string(gid));
  }
  return user;
}

proto::Response failure(proto::Failure::Kind kind, const std::string& message) {
  proto::Response response;
  response.mutable_failure()->set_kind(kind);
  response.mutable_failure()->set_message(message);
  return response;
}

proto::Response answer(const proto::Diagnosis& diagnosis) {
  proto::Response response;
  *response.mutable_diagnosis() = diagnosis;
  return response;
}

}  // namespace

ClientServer::ClientServer(EventLoop& loop, const Host& host, Fd listener, LeaderLink& leader)
    : loop_(loop),
      host_(host),
      leader_(leader),
      listener_(loop, std::move(listener), [this](Fd socket) { accept(std::move(socket)); }) {}

void ClientServer::accept(Fd socket) {
  const auto peer = peer_credentials(socket.get());
  if (!peer) return;
  if (connections_[peer->uid] >= kConnectionsPerUser) {
    const std::string why =
        fmt::format("you already have {} commands waiting on this host", kConnectionsPerUser);
    (void)proto::send_message(socket.get(), failure(proto::Failure::REFUSED, why));
    return;
  }
  ++connections_[peer->uid];
  const uint64_t key = ++last_key_;
  proto::Connection::Handlers handlers{[this, key](const std::string& payload) { receive(key, payload); },
                                       [this, key](const Error& /*why*/) { disconnect(key); }};
  clients_[key] = {proto::Connection::start(loop_, std::move(socket), std::move(handlers), kLargestRequest),
                   describe_user(*peer)};
}

void ClientServer::receive(uint64_t key, const std::string& payload) {
  Client& client = clients_.at(key);
  auto request = proto::parse_message<proto::Request>(payload);
  if (!request || client.with_leader || client.awaits_diagnosis) return disconnect(key);
  if (request->version() > proto::kProtocolVersion) {
    return client.connection->send(
        failure(proto::Failure::REFUSED, "this host's agent is older than your gpurota command"));
  }
  if (request->has_diagnose()) return diagnose_for(client);
  if (request->has_submit() && client.user.uid() == 0 && !host_.config.allow_root) {
    return client.connection->send(
        failure(proto::Failure::REFUSED, "this host does not run jobs as root; submit as an ordinary user"));
  }
  *request->mutable_caller() = client.user;
  if (request->has_submit()) *request->mutable_submit()->mutable_spec()->mutable_owner() = client.user;
  proto::AgentMessage message;
  message.mutable_request()->set_ticket(key);
  *message.mutable_request()->mutable_request() = *std::move(request);
  client.with_leader = leader_.send(message);
  if (!client.with_leader) {
    client.connection->send(
        failure(proto::Failure::UNAVAILABLE, "the agent has no leader: " + leader_.trouble()));
  }
}

void ClientServer::disconnect(uint64_t key) {
  const auto gone = clients_.extract(key);
  if (const uid_t uid = gone.mapped().user.uid(); --connections_[uid] == 0) connections_.erase(uid);
  if (!gone.mapped().with_leader) return;
  proto::AgentMessage message;
  message.set_abandoned(key);
  leader_.send(message);
}

void ClientServer::deliver(const proto::ForwardedResponse& forwarded) {
  const auto client = clients_.find(forwarded.ticket());
  if (client != clients_.end() && std::exchange(client->second.with_leader, false)) {
    client->second.connection->send(forwarded.response());
  }
}

void ClientServer::leader_lost() {
  const proto::Response lost =
      failure(proto::Failure::UNAVAILABLE, "the agent has lost its leader: " + leader_.trouble());
  for (auto& [key, client] : clients_) {
    if (std::exchange(client.with_leader, false)) client.connection->send(lost);
  }
}

/// The checks run CRIU as root, so only an operator has them run again. Others see what the agent found at
/// its start.
void ClientServer::diagnose_for(Client& client) {
  if (!client.user.is_operator()) return client.connection->send(answer(host_.info.diagnosis()));
  client.awaits_diagnosis = true;
  if (std::exchange(diagnosing_, true)) return;
  std::thread([this] {
    loop_.post([this, response = answer(diagnose(host_))] {
      diagnosing_ = false;
      for (auto& [key, waiting] : clients_) {
        if (std::exchange(waiting.awaits_diagnosis, false)) waiting.connection->send(response);
      }
    });
  }).detach();
}

}  // namespace gpurota::agent
