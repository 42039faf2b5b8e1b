// Framed connections on an event loop. They never block, and what they buffer is bounded.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/event_loop.h"
#include "base/fd.h"
#include "proto/framing.h"

namespace gpurota::proto {

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  struct Handlers {
    std::function<void(const std::string& payload)> on_frame;
    /// Called at most once, and never from inside `send`.
    std::function<void(const Error& why)> on_closed;
  };

  /// Dropping the pointer, which a handler may do, closes the connection and calls nothing more.
  static std::shared_ptr<Connection> start(EventLoop& loop, Fd socket, Handlers handlers,
                                           size_t frame_limit = kMaxFrame);

  /// A peer that leaves too much unread is disconnected.
  void send_frame(std::string_view payload);

  template <class Message>
  void send(const Message& message) {
    send_frame(message.SerializeAsString());
  }

 private:
  Connection(EventLoop& loop, Fd socket, Handlers handlers, size_t frame_limit);
  void receive();
  void flush();
  void close(const Error& why);

  EventLoop& loop_;
  Fd socket_;
  Handlers handlers_;
  FrameReader incoming_;
  std::string outgoing_;
  Subscription readable_;
  Subscription writable_;
  Subscription closing_;
};

/// Accepts connections on a listening socket.
class Listener {
 public:
  Listener(EventLoop& loop, Fd socket, std::function<void(Fd)> on_accepted);
  Listener(const Listener&) = delete;

 private:
  void watch();
  void accept();

  EventLoop& loop_;
  Fd socket_;
  std::function<void(Fd)> on_accepted_;
  Subscription waiting_;
};

}  // namespace gpurota::proto
