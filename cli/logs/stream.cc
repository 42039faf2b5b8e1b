#include "cli/logs/stream.h"

#include <utility>

#include "base/process.h"
#include "base/unix_socket.h"
#include "cli/client.h"
#include "cli/command.h"
#include "proto/framing.h"

namespace gpurota::cli {

namespace {

/// The daemons of the first release never answer at all.
constexpr Seconds kOpenDeadline{10};
constexpr Seconds kReadDeadline{60};

}  // namespace

LogStream::LogStream(Fd socket, std::string host, proto::LogRequest first)
    : socket_(std::move(socket)),
      host_(std::move(host)),
      first_(std::move(first)),
      due_(monotonic_now() + kOpenDeadline) {}

Result<LogStream> LogStream::open(uint64_t job, const std::string& host, proto::LogRequest first) {
  proto::Request request;
  request.set_version(proto::kProtocolVersion);
  request.mutable_open_stream()->set_job(job);
  request.mutable_open_stream()->set_host(host);
  Fd socket = TRY(connect_unix(agent_socket()));
  TRY(proto::send_message(socket.get(), request));
  return LogStream(std::move(socket), host, std::move(first));
}

Result<> LogStream::take_answer() {
  const auto answer = TRY(proto::receive_message<proto::Response>(socket_.get(), kReadDeadline));
  if (answer.has_done()) return ask(false);
  const proto::Failure& failure = answer.failure();
  return failure.kind() == proto::Failure::REFUSED ? refuse("{}", failure.message())
                                                   : fail("{}", failure.message());
}

Result<> LogStream::ask(bool wait) {
  proto::LogRequest request = std::exchange(first_, std::nullopt).value_or(proto::LogRequest());
  request.set_wait(wait);
  asked_.push_back(wait);
  due_ = monotonic_now() + kReadDeadline;
  return proto::send_message(socket_.get(), request);
}

Result<std::optional<proto::LogPiece>> LogStream::next(bool follow, Seconds timeout) {
  for (;;) {
    if (!first_ && (asked_.empty() || (!follow && asked_.back()))) TRY(ask(follow));
    if (!wait_readable(socket_.get(), timeout)) {
      if ((first_ || !asked_.back()) && monotonic_now() > due_) return fail("{} does not answer", host_);
      return std::optional<proto::LogPiece>();
    }
    if (first_) {
      TRY(take_answer());
      continue;
    }
    auto piece = proto::receive_message<proto::LogPiece>(socket_.get(), kReadDeadline);
    if (!piece) return fail("the connection to {} was lost", host_);
    const bool waited = asked_.front();
    asked_.pop_front();
    // A wait that was cut short looked at the log before the request that ended it was made.
    if (!waited || !piece->data().empty() || !piece->error().empty()) return std::optional(*std::move(piece));
  }
}

}  // namespace gpurota::cli
