#include "proto/connection.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <array>

#include "base/log.h"

namespace gpurota::proto {

namespace {

constexpr size_t kMaxUnsent = 4 * kMaxFrame;
constexpr Seconds kAcceptBackOff{0.1};

}  // namespace

Connection::Connection(EventLoop& loop, Fd socket, Handlers handlers, size_t frame_limit)
    : loop_(loop), socket_(std::move(socket)), handlers_(std::move(handlers)), incoming_(frame_limit) {
  readable_ = loop_.on_readable(socket_.get(), [this] { receive(); });
  if (!readable_) close(fail("out of file descriptors"));
}

std::shared_ptr<Connection> Connection::start(EventLoop& loop, Fd socket, Handlers handlers,
                                              size_t frame_limit) {
  return std::shared_ptr<Connection>(
      new Connection(loop, std::move(socket), std::move(handlers), frame_limit));
}

void Connection::send_frame(std::string_view payload) {
  if (!socket_) return;
  if (outgoing_.size() + payload.size() > kMaxUnsent)
    return close(fail("the peer does not read its messages"));
  outgoing_ += frame(payload);
  if (!writable_) flush();
}

void Connection::receive() {
  std::array<char, 65536> buffer;
  const ssize_t got = ::recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (got < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (got < 0) return close(fail_errno("cannot receive"));
  if (got == 0) return close({"the connection was closed", ECONNRESET});
  incoming_.append({buffer.data(), static_cast<size_t>(got)});
  // Once ours is the only pointer left, a handler has dropped the connection.
  for (const auto self = shared_from_this(); socket_ && self.use_count() > 1;) {
    const auto payload = incoming_.next();
    if (!payload) return close(payload.error());
    if (!*payload) return;
    handlers_.on_frame(**payload);
  }
}

void Connection::flush() {
  const ssize_t put = ::send(socket_.get(), outgoing_.data(), outgoing_.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (put > 0) outgoing_.erase(0, put);
  // The peer is gone. What it sent before is still worth reading, and the reader will find the end.
  if (put < 0 && errno != EAGAIN && errno != EINTR) outgoing_.clear();
  if (outgoing_.empty()) {
    writable_.reset();
  } else if (!writable_) {
    writable_ = loop_.on_writable(socket_.get(), [this] { flush(); });
    if (!writable_) close(fail("out of file descriptors"));
  }
}

void Connection::close(const Error& why) {
  readable_.reset();
  writable_.reset();
  socket_.reset();
  closing_ = loop_.after({}, [on_closed = handlers_.on_closed, why] { on_closed(why); });
}

Listener::Listener(EventLoop& loop, Fd socket, std::function<void(Fd)> on_accepted)
    : loop_(loop), socket_(std::move(socket)), on_accepted_(std::move(on_accepted)) {
  ::fcntl(socket_.get(), F_SETFL, O_NONBLOCK);
  watch();
}

void Listener::watch() {
  waiting_ = loop_.on_readable(socket_.get(), [this] { accept(); });
  if (!waiting_) waiting_ = loop_.after(kAcceptBackOff, [this] { watch(); });
}

void Listener::accept() {
  Fd accepted(::accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (accepted) return on_accepted_(std::move(accepted));
  if (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED) return;
  log::warn("{}", fail_errno("cannot accept a connection").message);
  waiting_ = loop_.after(kAcceptBackOff, [this] { watch(); });
}

}  // namespace gpurota::proto
