#include "agent/forwarder.h"

#include <grp.h>
#include <pwd.h>

#include <set>

namespace gpurota::agent {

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

Subscription Forwarder::ask(proto::Request request, const proto::User& caller, OnResponse on_response) {
  *request.mutable_caller() = caller;
  if (request.has_submit()) *request.mutable_submit()->mutable_spec()->mutable_owner() = caller;
  const uint64_t ticket = ++last_ticket_;
  proto::AgentMessage message;
  message.mutable_request()->set_ticket(ticket);
  *message.mutable_request()->mutable_request() = std::move(request);
  if (!leader_.send(message)) {
    return loop_.after({},
                       [on_response = std::move(on_response), lost = unavailable()] { on_response(lost); });
  }
  waiting_[ticket] = std::move(on_response);
  return {this, [this, ticket](void* /*self*/) {
            if (waiting_.erase(ticket) == 0) return;
            proto::AgentMessage abandoned;
            abandoned.set_abandoned(ticket);
            leader_.send(abandoned);
          }};
}

void Forwarder::deliver(uint64_t ticket, const proto::Response& response) {
  if (const auto asked = waiting_.extract(ticket)) asked.mapped()(response);
}

void Forwarder::leader_lost() {
  while (!waiting_.empty()) deliver(waiting_.begin()->first, unavailable());
}

proto::Response Forwarder::unavailable() const {
  return failure(proto::Failure::UNAVAILABLE, "the agent has no leader: " + leader_.trouble());
}

}  // namespace gpurota::agent
