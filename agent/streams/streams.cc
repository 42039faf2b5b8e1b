#include "agent/streams/streams.h"

#include <utility>
#include <vector>

#include "agent/jobs/record_files.h"

namespace gpurota::agent {

namespace {

using proto::Failure;

constexpr size_t kStreamsPerUser = 256;
/// A client that has been stopped with Ctrl-Z loses nothing by this: it opens the stream again where it was.
constexpr Seconds kLastFramesDeadline{10};
/// A terminal's own window keeps well below this, unless its client acknowledges what it has not read.
constexpr size_t kMostUnsent = size_t{1} << 20;

std::string done() {
  proto::Response response;
  response.mutable_done();
  return response.SerializeAsString();
}

}  // namespace

proto::Connection::Handlers Streams::handlers_for(uint64_t id) {
  return {.on_frame = [this, id](const std::string& frame) { from_connection(id, frame); },
          .on_closed = [this, id](const Error& /*why*/) { end(id); },
          .on_drained = [this, id] { drained(id); }};
}

void Streams::start_stream(uint64_t id) {
  junctions_.at(id).stream.emplace(id, [this](proto::StreamChunk chunk) {
    proto::AgentMessage message;
    *message.mutable_stream() = std::move(chunk);
    leader_.send(message);
  });
}

void Streams::open(std::shared_ptr<proto::Connection> client, const proto::User& caller,
                   const proto::Request& request) {
  const uint64_t id = std::exchange(next_id_, next_id_ + 2);
  Junction& junction = junctions_[id];
  junction.connection = std::move(client);
  junction.connection->set_handlers(handlers_for(id));
  // A reader may pause for as long as it likes: what waits for it is bounded by its credit.
  junction.connection->set_limits({.frame = proto::kLargestStreamFrame});
  junction.user = caller.uid();
  if (++open_by_user_[caller.uid()] > kStreamsPerUser) {
    const std::string why =
        fmt::format("you already have {} logs and terminals open on this host", kStreamsPerUser);
    return wind_down(id, failure(Failure::UNAVAILABLE, why).failure());
  }
  // A terminal on this host stays usable while the leader is away.
  if (request.open_stream().kind() == proto::OpenStream::TERMINAL &&
      attach(id, caller, request.open_stream()))
    return junction.connection->send_frame(done());
  junction.pending = forwarder_.name_caller(
      request, caller, [this, id](const proto::Request& named) { call_leader(id, named); },
      [this, id](const proto::Response& response) { wind_down(id, response.failure()); });
}

void Streams::call_leader(uint64_t id, const proto::Request& request) {
  proto::AgentMessage message;
  message.mutable_stream()->set_stream(id);
  *message.mutable_stream()->mutable_open() = request;
  if (leader_.send(message)) return start_stream(id);
  wind_down(id, forwarder_.unavailable().failure());
}

Result<> Streams::attach(uint64_t id, const proto::User& caller, const proto::OpenStream& request) {
  junctions_.at(id).terminal = TRY(
      terminals_.attach(caller, request, [this, id](const std::string& frame) { from_terminal(id, frame); }));
  return {};
}

void Streams::serve(uint64_t id, const proto::StreamChunk& opening) {
  const proto::OpenStream& wanted = opening.open().open_stream();
  Junction& junction = junctions_[id];
  start_stream(id);
  const auto turn_away = [&](Failure::Kind kind, const std::string& why) {
    const proto::Response response = failure(kind, why);
    end(id, &response.failure());
  };
  if (wanted.kind() == proto::OpenStream::TERMINAL) {
    if (const auto attached = attach(id, opening.open().caller(), wanted); !attached) {
      return turn_away(attached.error().os_code == ENOENT ? Failure::UNAVAILABLE : Failure::REFUSED,
                       attached.error().message);
    }
  } else if (wanted.kind() != proto::OpenStream::LOG) {
    return turn_away(Failure::REFUSED, host_.config.name + " does not know this stream; upgrade its agent");
  } else {
    job_changed(wanted.job());
    auto server = log_servers_.start(wanted.job(), opening.spec());
    if (!server) return turn_away(Failure::UNAVAILABLE, server.error().within(host_.config.name).message);
    junction.connection =
        proto::Connection::start(loop_, *std::move(server), handlers_for(id), proto::kLargestStreamFrame);
  }
  (void)junction.stream->send(done());
}

void Streams::receive(const proto::StreamChunk& chunk) {
  const uint64_t id = chunk.stream();
  const auto found = junctions_.find(id);
  if (found == junctions_.end()) {
    if (chunk.has_open() && id % 2 == 0) serve(id, chunk);
    return;
  }
  Junction& junction = found->second;
  if (!junction.stream) return;
  if (chunk.closed()) {
    const proto::Response hung_up = failure(Failure::UNAVAILABLE, "the job's host closed the stream");
    return wind_down(id, chunk.has_failure() ? chunk.failure() : hung_up.failure());
  }
  if (chunk.credit() == 0) return from_stream(id, chunk.frame());
  junction.stream->add_credit(chunk.credit());
  if (junction.connection) junction.connection->set_reading(junction.stream->has_room());
}

void Streams::from_stream(uint64_t id, const std::string& frame) {
  Junction& junction = junctions_.at(id);
  junction.answered = true;
  junction.stream->received(frame);
  if (junction.terminal && !junction.terminal->receive(frame)) return end(id);
  if (junction.connection) junction.connection->send_frame(frame);
  if (!junction.connection || junction.connection->unsent() == 0) junction.stream->passed_on();
}

void Streams::from_connection(uint64_t id, const std::string& frame) {
  Junction& junction = junctions_.at(id);
  if (junction.ending) return;
  if (junction.terminal) {
    if (!junction.terminal->receive(frame)) end(id);
    return;
  }
  if (!junction.stream || !junction.stream->send(frame)) return end(id);
  junction.connection->set_reading(junction.stream->has_room());
}

void Streams::from_terminal(uint64_t id, const std::string& frame) {
  const auto found = junctions_.find(id);
  if (found == junctions_.end()) return;
  Junction& junction = found->second;
  if (junction.connection) junction.connection->send_frame(frame);
  if (junction.connection ? junction.connection->unsent() > kMostUnsent : !junction.stream->send(frame))
    end(id);
}

void Streams::drained(uint64_t id) {
  Junction& junction = junctions_.at(id);
  if (junction.ending) return end(id);
  if (junction.stream) junction.stream->passed_on();
}

void Streams::wind_down(uint64_t id, const Failure& why) {
  Junction& junction = junctions_.at(id);
  junction.stream.reset();
  if (!junction.user) return end(id);
  if (!junction.answered) junction.connection->send(failure(why.kind(), why.message()));
  junction.ending = true;
  junction.pending = loop_.after(junction.connection->unsent() > 0 ? kLastFramesDeadline : Seconds(0),
                                 [this, id] { end(id); });
}

void Streams::end(uint64_t id, const Failure* why) {
  const auto gone = junctions_.extract(id);
  if (!gone) return;
  if (gone.mapped().stream) gone.mapped().stream->close(why);
  if (const auto user = gone.mapped().user; user && --open_by_user_[*user] == 0) open_by_user_.erase(*user);
}

void Streams::leader_lost() {
  std::vector<uint64_t> carried;
  for (const auto& [id, junction] : junctions_) {
    if (junction.stream) carried.push_back(id);
  }
  const proto::Response lost = forwarder_.unavailable();
  for (const uint64_t id : carried) wind_down(id, lost.failure());
}

void Streams::job_changed(uint64_t job) { log_servers_.note_start(job, directory_of(host_, job)); }

}  // namespace gpurota::agent
