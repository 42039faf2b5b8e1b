// A single-threaded event loop. Asio stays behind this header, which keeps its users quick to compile.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/units.h"

namespace gpurota {

/// Keeps a timer or a watch alive. Once it is reset or destroyed, even from inside its own callback, the
/// callback is not called again. It must not outlive its loop.
using Subscription = std::shared_ptr<void>;

class EventLoop {
 public:
  using Callback = std::function<void()>;

  EventLoop();
  ~EventLoop();

  /// Runs callbacks until `stop`.
  void run();
  void stop();

  /// Queues a callback. The only member that other threads may call.
  void post(Callback callback);

  /// Calls once, after `delay` on the monotonic clock.
  [[nodiscard]] Subscription after(Seconds delay, Callback callback);

  /// Call whenever `fd` is ready, for as long as it stays so. The descriptor stays the caller's.
  /// The subscription is null if this process is out of descriptors.
  [[nodiscard]] Subscription on_readable(int fd, Callback callback);
  [[nodiscard]] Subscription on_writable(int fd, Callback callback);

  /// Calls on each of these signals.
  [[nodiscard]] Subscription on_signals(const std::vector<int>& numbers, Callback callback);

 private:
  struct Context;
  std::unique_ptr<Context> context_;
};

}  // namespace gpurota
