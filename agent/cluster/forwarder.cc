#include "agent/cluster/forwarder.h"

#include <algorithm>
#include <array>

#include "agent/cluster/user_names.h"
#include "base/ranges.h"
#include "base/threads.h"

namespace gpurota::agent {

namespace {

constexpr size_t kUnderWayPerUser = 4;
constexpr Seconds kNamesLast{5};

/// Whether the leader answers it at once. Others wait for a job, which costs nothing and may take weeks.
bool is_prompt(const proto::Request& request) {
  using proto::Request;
  constexpr std::array kPrompt{
      Request::kSubmit,       Request::kListJobs,     Request::kShow,       Request::kListHosts,
      Request::kPreview,      Request::kWhy,          Request::kShare,      Request::kListHistory,
      Request::kShowBudgets,  Request::kApplyBudgets, Request::kListImages, Request::kListRevisions,
      Request::kClusterOrder, Request::kResume,       Request::kRepair,     Request::kSubmitGroups,
      Request::kListEvents,   Request::kGoodput,      Request::kActivity,   Request::kOverview};
  return contains(kPrompt, request.kind_case());
}

bool same_ids(const proto::User& a, const proto::User& b) {
  return a.gid() == b.gid() &&
         std::equal(a.groups().begin(), a.groups().end(), b.groups().begin(), b.groups().end());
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
  const uint64_t ticket = ++last_ticket_;
  const uid_t uid = caller.uid();
  waiting_[ticket] = {uid, std::move(on_response)};
  *request.mutable_caller() = caller;
  lanes_[uid].queued[ticket] = std::move(request);
  loop_.post([this, uid] { advance(uid); });
  return {this, [this, ticket](void* /*self*/) { abandon(ticket); }};
}

Subscription Forwarder::name_caller(proto::Request request, const proto::User& caller, OnNamed on_named,
                                    OnResponse on_failure) {
  Subscription asked = ask(std::move(request), caller, std::move(on_failure));
  waiting_.at(last_ticket_).on_named = std::move(on_named);
  return asked;
}

void Forwarder::advance(uid_t uid) {
  for (Lane& lane = lanes_[uid]; !lane.queued.empty() && !lane.looking_up;) {
    const proto::Request& next = lane.queued.begin()->second;
    if (is_prompt(next) && lane.under_way >= kUnderWayPerUser) return;
    if (monotonic_now() > lane.named_until || !same_ids(lane.named, next.caller()))
      return look_up(lane, next.caller());
    auto asked = lane.queued.extract(lane.queued.begin());
    asked.mapped().mutable_caller()->set_name(lane.named.name());
    *asked.mapped().mutable_caller()->mutable_group_names() = lane.named.group_names();
    send(asked.key(), std::move(asked.mapped()));
  }
}

void Forwarder::look_up(Lane& lane, const proto::User& user) {
  lane.looking_up = true;
  run_detached([this, &lane, user] {
    loop_.post([this, &lane, named = with_names(user)] {
      lane.looking_up = false;
      lane.named = named;
      lane.named_until = monotonic_now() + kNamesLast;
      advance(named.uid());
    });
  });
}

void Forwarder::send(uint64_t ticket, proto::Request request) {
  if (waiting_.at(ticket).on_named) return waiting_.extract(ticket).mapped().on_named(request);
  const uid_t uid = request.caller().uid();
  const bool prompt = is_prompt(request);
  if (request.has_submit()) *request.mutable_submit()->mutable_spec()->mutable_owner() = request.caller();
  proto::AgentMessage message;
  message.mutable_request()->set_ticket(ticket);
  *message.mutable_request()->mutable_request() = std::move(request);
  if (!leader_.send(message)) return deliver(ticket, unavailable());
  if (!prompt) return;
  under_way_[ticket] = uid;
  ++lanes_[uid].under_way;
}

void Forwarder::abandon(uint64_t ticket) {
  const auto asked = waiting_.extract(ticket);
  if (!asked || lanes_[asked.mapped().uid].queued.erase(ticket) > 0) return;
  proto::AgentMessage abandoned;
  abandoned.set_abandoned(ticket);
  leader_.send(abandoned);
}

void Forwarder::deliver(uint64_t ticket, const proto::Response& response) {
  if (const auto done = under_way_.extract(ticket)) {
    --lanes_[done.mapped()].under_way;
    loop_.post([this, uid = done.mapped()] { advance(uid); });
  }
  if (const auto asked = waiting_.extract(ticket)) asked.mapped().on_response(response);
}

void Forwarder::leader_lost() {
  under_way_.clear();
  for (auto& [uid, lane] : lanes_) {
    lane.queued.clear();
    lane.under_way = 0;
  }
  for (const uint64_t last = last_ticket_; !waiting_.empty() && waiting_.begin()->first <= last;)
    deliver(waiting_.begin()->first, unavailable());
}

proto::Response Forwarder::unavailable() const {
  return failure(proto::Failure::UNAVAILABLE, "the agent has no leader: " + leader_.trouble());
}

}  // namespace gpurota::agent
