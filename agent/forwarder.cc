#include "agent/forwarder.h"

#include <grp.h>
#include <pwd.h>

#include <set>
#include <thread>

namespace gpurota::agent {

namespace {

constexpr size_t kLookUpsPerUser = 32;

/// The look-ups can wait for a directory server, so this is never called on the loop's thread.
proto::User with_names(proto::User user) {
  std::vector<char> text(size_t{1} << 20);
  passwd account{};
  passwd* known = nullptr;
  ::getpwuid_r(user.uid(), &account, text.data(), text.size(), &known);
  user.set_name(known != nullptr ? known->pw_name : std::to_string(user.uid()));
  std::set<gid_t> groups(user.groups().begin(), user.groups().end());
  groups.insert(user.gid());
  for (const gid_t gid : groups) {
    group entry{};
    group* named = nullptr;
    ::getgrgid_r(gid, &entry, text.data(), text.size(), &named);
    user.add_group_names(named != nullptr ? named->gr_name : std::to_string(gid));
  }
  return user;
}

}  // namespace

proto::User describe_user(const Credentials& peer) {
  proto::User user;
  user.set_uid(peer.uid);
  user.set_gid(peer.gid);
  user.set_is_operator(peer.uid == 0 || peer.uid == ::geteuid());
  user.mutable_groups()->Assign(peer.groups.begin(), peer.groups.end());
  return user;
}

proto::Response failure(proto::Failure::Kind kind, const std::string& message) {
  proto::Response response;
  response.mutable_failure()->set_kind(kind);
  response.mutable_failure()->set_message(message);
  return response;
}

Subscription Forwarder::ask(proto::Request request, const proto::User& caller, OnResponse on_response) {
  if (look_ups_[caller.uid()] >= kLookUpsPerUser) {
    return loop_.after({}, [on_response = std::move(on_response)] {
      on_response(
          failure(proto::Failure::UNAVAILABLE, "the agent is still waiting to learn your name and groups"));
    });
  }
  const uint64_t ticket = ++last_ticket_;
  waiting_[ticket] = std::move(on_response);
  ++look_ups_[caller.uid()];
  std::thread([this, ticket, request = std::move(request), caller]() mutable {
    *request.mutable_caller() = with_names(caller);
    loop_.post([this, ticket, request = std::move(request)] { send(ticket, request); });
  }).detach();
  return {this, [this, ticket](void* /*self*/) {
            if (waiting_.erase(ticket) == 0) return;
            proto::AgentMessage abandoned;
            abandoned.set_abandoned(ticket);
            leader_.send(abandoned);
          }};
}

void Forwarder::send(uint64_t ticket, proto::Request request) {
  if (const uid_t uid = request.caller().uid(); --look_ups_[uid] == 0) look_ups_.erase(uid);
  if (!waiting_.contains(ticket)) return;
  if (request.has_submit()) *request.mutable_submit()->mutable_spec()->mutable_owner() = request.caller();
  proto::AgentMessage message;
  message.mutable_request()->set_ticket(ticket);
  *message.mutable_request()->mutable_request() = std::move(request);
  if (!leader_.send(message)) deliver(ticket, unavailable());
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
