#include "scheduler/leader/connections/relay.h"

#include <algorithm>

#include "proto/names.h"
#include "proto/stream_limits.h"
#include "scheduler/leader/views/views.h"

namespace gpurota::leader {
namespace {

using proto::Failure;

constexpr size_t kStreamsPerHost = 4096;
constexpr uint64_t kStintsSearched = 10000;

proto::StreamChunk& chunk_to(State& state, ConnectionId connection, uint64_t stream) {
  proto::StreamChunk& chunk = *state.message_to(connection).mutable_stream();
  chunk.set_stream(stream);
  return chunk;
}

bool has_run_on(State& state, const Job& job, const std::string& host) {
  if (host == job.host()) return true;
  const std::vector<proto::Stint> stints = state.ledger.stints(job.id(), kStintsSearched);
  return std::any_of(stints.begin(), stints.end(), [&](const proto::Stint& s) { return s.host() == host; });
}

Result<Job> job_to_watch(State& state, const proto::Request& request) {
  if (!request.has_open_stream()) return fail("the leader does not know this stream; upgrade it");
  const proto::OpenStream& wanted = request.open_stream();
  Job job = TRY(find_job(state, wanted.job()));
  const proto::User& owner = job.spec().owner();
  if (!request.caller().is_operator() && request.caller().uid() != owner.uid()) {
    return fail("job {} belongs to {}; only its owner or an operator may {}", job.id(), user_name(owner),
                wanted.kind() == proto::OpenStream::LOG ? "read its log" : "attach to it");
  }
  if (!wanted.host().empty() && !has_run_on(state, job, wanted.host()))
    return fail("job {} has never run on {}", job.id(), wanted.host());
  return job;
}

}  // namespace

void close_stream(State& state, ConnectionId connection, uint64_t stream, Failure::Kind kind,
                  const std::string& why) {
  proto::StreamChunk& chunk = chunk_to(state, connection, stream);
  chunk.set_closed(true);
  chunk.mutable_failure()->set_kind(kind);
  chunk.mutable_failure()->set_message(why);
}

void Relay::open(State& state, End near, const proto::Request& request) {
  const auto turn_away = [&](Failure::Kind kind, const std::string& why) {
    close_stream(state, near.connection, near.stream, kind, why);
  };
  const auto job = job_to_watch(state, request);
  if (!job) return turn_away(Failure::REFUSED, job.error().message);
  const std::string& name = request.open_stream().host().empty() ? job->host() : request.open_stream().host();
  if (name.empty()) return turn_away(Failure::UNAVAILABLE, fmt::format("job {} is on no host", job->id()));
  const auto host = state.hosts.find(name);
  if (host == state.hosts.end()) return turn_away(Failure::REFUSED, name + " has left the cluster");
  const ConnectionId connection = host->second.connection;
  if (connection == 0) return turn_away(Failure::UNAVAILABLE, name + " is unreachable");
  if (std::max(streams_[near.connection], streams_[connection]) >= kStreamsPerHost) {
    return turn_away(Failure::UNAVAILABLE,
                     fmt::format("a host can have {} logs and terminals open, and no more", kStreamsPerHost));
  }
  const End far{connection, last_stream_ += 2};
  join(near, far);
  join(far, near);
  proto::StreamChunk& chunk = chunk_to(state, far.connection, far.stream);
  *chunk.mutable_open() = request;
  *chunk.mutable_spec() = job->spec();
  chunk.mutable_spec()->clear_environment();
}

void Relay::join(End near, End far) {
  routes_[near] = {far, proto::kStreamWindow};
  ++streams_[near.connection];
}

Relay::End Relay::forget(End end) {
  const End far = routes_.at(end).far;
  for (const End gone : {end, far}) {
    routes_.erase(gone);
    --streams_[gone.connection];
  }
  return far;
}

void Relay::receive(State& state, ConnectionId connection, const proto::StreamChunk& chunk) {
  const End near{connection, chunk.stream()};
  const auto route = routes_.find(near);
  if (route == routes_.end()) {
    // Anything else was on its way when the stream was closed.
    if (chunk.has_open() && near.stream % 2 == 1) open(state, near, chunk.open());
    return;
  }
  const End far = route->second.far;
  int64_t& own_credit = route->second.credit;
  int64_t& far_credit = routes_.at(far).credit;
  const bool has_frame = !chunk.closed() && chunk.credit() == 0;
  if (chunk.has_open() || chunk.credit() > static_cast<uint64_t>(proto::kStreamWindow - far_credit) ||
      (has_frame && (own_credit <= 0 || chunk.frame().size() > proto::kLargestStreamFrame))) {
    for (const End end : {near, forget(near)})
      close_stream(state, end.connection, end.stream, Failure::INTERNAL,
                   "an agent broke the rules of the stream");
    return;
  }
  proto::StreamChunk& passed = chunk_to(state, far.connection, far.stream);
  if (chunk.closed()) {
    passed.set_closed(true);
    if (chunk.has_failure()) *passed.mutable_failure() = chunk.failure();
    forget(near);
  } else if (has_frame) {
    own_credit -= proto::stream_cost(chunk.frame().size());
    passed.set_frame(chunk.frame());
  } else {
    far_credit += static_cast<int64_t>(chunk.credit());
    passed.set_credit(chunk.credit());
  }
}

void Relay::disconnected(State& state, ConnectionId connection) {
  for (;;) {
    const auto route = routes_.lower_bound({connection, 0});
    if (route == routes_.end() || route->first.connection != connection) break;
    const End far = forget(route->first);
    if (far.connection != connection)
      close_stream(state, far.connection, far.stream, Failure::UNAVAILABLE,
                   "the leader has lost the other host");
  }
  streams_.erase(connection);
}

}  // namespace gpurota::leader
